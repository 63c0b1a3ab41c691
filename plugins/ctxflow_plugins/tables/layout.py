"""Finds the table in a sheet: its header, the titles above it, and a closing row of rules."""

import re
from dataclasses import dataclass
from itertools import islice

import ctxflow
from ctxflow_plugins.tables.grid import Grid

Row = list[str]

_SEARCHED_ROWS = 50
_NUMBER_OR_DATE = re.compile(r"[-+$€£¥(]?\s*\d[\d\s.,:/T年月日-]*[%)]?|TRUE|FALSE", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    titles: list[str]
    header: Row
    rows: list[Row]
    width: int


def find_table(grid: Grid, header: int | bool) -> Table:
    """`header` is the header's row number, True to look for it, or False if there is none."""
    numbers = list(grid.rows)
    if header is False or not numbers:
        start = 0
    elif header is True:
        start = _find_header(grid)
    elif header in grid.rows:
        start = numbers.index(header)
    else:
        raise ctxflow.ProducerError(
            f"row {header} is empty or past the end, so it cannot be the header; count rows from "
            "1, as a spreadsheet does, or write `header: false`"
        )
    titles = [" ".join(_own_cells(grid, number).values()) for number in numbers[:start]]
    body = [grid.rows[number] for number in numbers[start:]]
    used = [
        index for index, column in enumerate(zip(*body, strict=True)) if any(map(str.strip, column))
    ]
    if body and len(used) < len(body[0]):
        body = [[row[index] for index in used] for row in body]
    if header is False or not body:
        return Table(titles, [], body, len(used))
    return Table(titles, body[0], body[1:], len(used))


def _own_cells(grid: Grid, number: int) -> dict[int, str]:
    cells = enumerate(grid.rows[number])
    return {
        i: text.strip() for i, text in cells if text.strip() and (number, i) not in grid.repeats
    }


def _is_value(text: str) -> bool:
    return bool(_NUMBER_OR_DATE.fullmatch(text.strip()))


def _mostly_values(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell.strip()]
    return sum(map(_is_value, filled)) * 2 > len(filled)


def _find_header(grid: Grid) -> int:
    """The first of the fullest rows, unless a nearly full row above it is the likelier header."""
    numbers = list(islice(grid.rows, _SEARCHED_ROWS))
    rows = [_own_cells(grid, number) for number in numbers]
    fullest = max(range(len(rows)), key=lambda index: len(rows[index]))
    full = rows[fullest]
    names_values = any(
        _mostly_values([row.get(column, "") for row in rows[fullest + 1 :]]) for column in full
    )
    has_values = any(map(_is_value, full.values()))

    def is_title(index: int) -> bool:
        cells, next_number = rows[index], numbers[index + 1]
        texts = list(cells.values())
        if len(cells) == 1:  # unless it heads the values beside an unnamed first column
            return not (
                len(full) == 2 and index + 1 == fullest and has_values and min(cells) == max(full)
            )
        is_label = texts[0].endswith((":", "：")) or all(
            re.search("[:：].", text) for text in texts
        )
        stands_apart = next_number > numbers[index] + 1 and not has_values
        spans_columns = any((numbers[index], column + 1) in grid.repeats for column in cells)
        is_sparse = len(cells) * 2 <= len(full) and (not has_values or any(map(_is_value, texts)))
        return (
            is_label
            or (spans_columns and not has_values)
            or is_sparse
            or (stands_apart and len(cells) < len(full) - 1)
        )

    candidates = [index for index in range(fullest) if not is_title(index)]
    if names_values and not has_values:
        # Names over numbers or dates: it is the header, unless it is a first row with gaps in
        # its numbers, under a header that lacks a name.
        adjacent = fullest - 1 in candidates and len(rows[fullest - 1]) == len(full) - 1
        return fullest - 1 if adjacent else fullest
    if has_values:
        worded = [index for index in candidates if not any(map(_is_value, rows[index].values()))]
        return max(worded or candidates[:1] or [fullest], key=lambda index: len(rows[index]))
    return candidates[0] if candidates else fullest


def shorten(rows: list[Row], max_rows: int | None) -> tuple[list[Row], list[str]]:
    """At most `max_rows` rows of data, then the closing row of rules if there is one."""
    if max_rows is None or len(rows) <= max_rows:
        return rows, []
    rules = rows[-1:] if _describes_columns(rows[-1], rows[:-1][:200]) else []
    total = len(rows) - len(rules)
    if total <= max_rows:
        return rows, []
    kept = " The last row, which describes the columns, was kept." if rules else ""
    note = f"{total - max_rows:,} of {total:,} rows were left out by `max_rows`.{kept}"
    return rows[:max_rows] + rules, [note]


def _describes_columns(last: Row, above: list[Row]) -> bool:
    """Prose where the column holds numbers or dates, or far longer than anything above it."""
    verdicts = []
    for text, column in zip(last, zip(*above, strict=True), strict=False):
        if text.strip():
            longest = max(len(cell.encode(errors="replace")) for cell in column)
            size = len(text.encode(errors="replace"))
            unlike = size >= 6 if _mostly_values(list(column)) else size >= max(12, 1.3 * longest)
            verdicts.append(unlike and not _is_value(text))
    return any(verdicts) and (sum(verdicts) * 3 >= len(verdicts) or not any(map(_is_value, last)))
