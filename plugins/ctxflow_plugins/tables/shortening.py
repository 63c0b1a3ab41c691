"""Cuts a table to `max_rows`, keeping a closing row that describes its columns."""

from ctxflow_plugins.tables.layout import Row, is_value, mostly_values


def shorten(rows: list[Row], max_rows: int | None) -> tuple[list[Row], list[str]]:
    """At most `max_rows` rows of data, then the closing row of rules if there is one."""
    if max_rows is None or len(rows) <= max_rows:
        return rows, []
    rules = rows[-1:] if ends_in_rules(rows) else []
    total = len(rows) - len(rules)
    if total <= max_rows:
        return rows, []
    kept = " The last row, which describes the columns, was kept." if rules else ""
    note = f"{total - max_rows:,} of {total:,} rows were left out by `max_rows`.{kept}"
    return rows[:max_rows] + rules, [note]


def ends_in_rules(rows: list[Row]) -> bool:
    return len(rows) > 1 and _describes_columns(rows[-1], rows[: min(len(rows) - 1, 200)])


def _describes_columns(last: Row, above: list[Row]) -> bool:
    """Prose where the column holds numbers or dates, or far longer than anything above it."""
    verdicts = []
    for text, column in zip(last, zip(*above, strict=True), strict=False):
        if text.strip():
            longest = max(len(cell.encode(errors="replace")) for cell in column)
            size = len(text.encode(errors="replace"))
            unlike = size >= 6 if mostly_values(list(column)) else size >= max(12, 1.3 * longest)
            verdicts.append(unlike and not is_value(text))
    return any(verdicts) and (sum(verdicts) * 3 >= len(verdicts) or not any(map(is_value, last)))
