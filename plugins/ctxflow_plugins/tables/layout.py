"""Finds the table in a sheet: its header, the titles above it, and a closing row of rules."""

import re
from dataclasses import dataclass
from itertools import islice

import ctxflow
from ctxflow_plugins.tables.grid import Grid

Row = list[str]

_SEARCHED_ROWS = 50
_YEAR = re.compile(r"(19|20)\d\d年?")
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


@dataclass(frozen=True)
class _Line:
    number: int
    cells: dict[int, str]
    spans_columns: bool

    @property
    def has_values(self) -> bool:
        return any(map(_is_value, self.cells.values()))

    @property
    def is_caption(self) -> bool:
        """Such as `Exported: | today`, or `Owner: Ann | Date: Monday`."""
        texts = list(self.cells.values())
        return texts[0].endswith((":", "：")) or all(re.search("[:：].", text) for text in texts)


def _find_header(grid: Grid) -> int:
    """The first of the fullest rows, unless a row above it is a header that lacks some names."""
    lines = [
        _Line(
            number,
            _own_cells(grid, number),
            any((number, i) in grid.repeats for i in range(len(row))),
        )
        for number, row in islice(grid.rows.items(), _SEARCHED_ROWS)
    ]
    at = max(range(len(lines)), key=lambda index: len(lines[index].cells))
    full, below = lines[at], lines[at + 1 :]
    above = [index for index in range(at) if not lines[index].is_caption]
    if at - 1 in above and _lacks_only_a_corner(lines[at - 1], full):
        return at - 1
    above = [index for index in above if len(lines[index].cells) > 1]
    wide = [index for index in above if len(lines[index].cells) * 2 > len(full.cells)]
    if full.has_values and not all(map(_YEAR.fullmatch, filter(_is_value, full.cells.values()))):
        # It is data, so the header is the fullest row of words above it.
        worded = [index for index in above if not lines[index].has_values]
        return max(reversed(worded or wide or [at]), key=lambda index: len(lines[index].cells))
    if not full.has_values and any(
        _mostly_values([e.cells.get(c, "") for e in below]) for c in full.cells
    ):
        return at  # Words over numbers or dates are names.
    joined = (i for i in wide if lines[i].number + 1 == lines[i + 1].number)
    return next((index for index in joined if not lines[index].spans_columns), at)


def _lacks_only_a_corner(line: _Line, full: _Line) -> bool:
    """As when the first column holds the names of the rows."""
    missing = full.cells.keys() - line.cells.keys()
    return missing == {min(full.cells)} and line.number + 1 == full.number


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
