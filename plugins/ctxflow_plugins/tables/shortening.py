"""Cuts a table to `max_rows`, keeping a closing row that describes its columns."""

from ctxflow_plugins.tables.layout import Row, is_value, mostly_values


def shorten(rows: list[Row], max_rows: int | None) -> tuple[list[Row], list[str]]:
    """Return at most `max_rows` rows of data, and a note if any were left out.

    A last row that describes the columns is kept as well.
    """
    if max_rows is None or len(rows) <= max_rows:
        return rows, []
    description = rows[-1:] if ends_in_description(rows) else []
    total = len(rows) - len(description)
    if total <= max_rows:
        return rows, []
    kept = " The last row, which describes the columns, was kept." if description else ""
    note = f"{total - max_rows:,} of {total:,} rows were left out by `max_rows`.{kept}"
    return rows[:max_rows] + description, [note]


def ends_in_description(rows: list[Row]) -> bool:
    """Return whether the last row describes the columns, rather than holding data."""
    return len(rows) > 1 and _describes_columns(rows[-1], rows[: min(len(rows) - 1, 200)])


def _describes_columns(last: Row, above: list[Row]) -> bool:
    """Look for prose in columns of numbers or dates, or text far longer than any above it."""
    verdicts = []
    for text, column in zip(last, zip(*above, strict=True), strict=False):
        if text.strip():
            longest = max(len(cell.encode(errors="replace")) for cell in column)
            size = len(text.encode(errors="replace"))
            unlike = size >= 6 if mostly_values(list(column)) else size >= max(12, 1.3 * longest)
            verdicts.append(unlike and not is_value(text))
    return any(verdicts) and (sum(verdicts) * 3 >= len(verdicts) or not any(map(is_value, last)))
