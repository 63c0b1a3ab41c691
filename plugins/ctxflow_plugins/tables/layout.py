"""Finds the table in a sheet: its header, and the titles above it."""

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
    indexes: list[int]
    """Each column's index in the grid."""
    header_warning: str | None
    """A warning, if rows that were treated as titles might be the top of the table."""


def find_table(grid: Grid, header: int | bool) -> Table:
    """Split a sheet into its titles, header and rows.

    `header` is the header's row number, True to look for it, or False if there is none.
    """
    numbers = list(grid.rows)
    if header is False or not numbers:
        return Table([], [], *_without_empty_columns(list(grid.rows.values())), None)
    lines = _lines(grid)
    if header is True:
        start = _find_header(lines)
    elif header in grid.rows:
        start = numbers.index(header)
    else:
        raise ctxflow.ProducerError(
            f"row {header} is empty or past the end, so it cannot be the header; count rows from "
            "1, as a spreadsheet does, or write `header: false`"
        )
    body = [grid.rows[number] for number in numbers[start:]]
    above, header_warning = numbers[:start], None
    if header is True and above:
        upper, lower = lines[start - 1], lines[start]
        while above and (names := _joined_names(lines[len(above) - 1], grid, lower, body[0])):
            lower = _Line(above[-1], {i: name for i, name in enumerate(names) if name}, False)
            above, body[0] = above[:-1], names
        if (
            len(above) == start
            and upper.number + 1 == numbers[start]
            and (len(upper.cells) >= len(lower.cells) or not _is_words_over_values(lines, start))
        ):
            header_warning = (
                f"Took row {numbers[start]} as the header, and what is above it as titles. "
                "If that is wrong, set `header`."
            )
    rows, indexes = _without_empty_columns(body)
    titles = [" ".join(_filled_cells(grid, number).values()) for number in above]
    return Table(titles, rows[0], rows[1:], indexes, header_warning)


def _without_empty_columns(rows: list[Row]) -> tuple[list[Row], list[int]]:
    columns = enumerate(zip(*rows, strict=True))
    used = [index for index, column in columns if any(map(str.strip, column))]
    if rows and len(used) < len(rows[0]):
        rows = [[row[index] for index in used] for row in rows]
    return rows, used


def _filled_cells(grid: Grid, number: int) -> dict[int, str]:
    """Return a row's non-empty cells by column, without those that repeat a merged cell."""
    cells = enumerate(grid.rows[number])
    return {
        i: text.strip() for i, text in cells if text.strip() and (number, i) not in grid.repeats
    }


def is_value(text: str) -> bool:
    """Return whether a cell is a number, a date or a boolean, rather than words."""
    return bool(_NUMBER_OR_DATE.fullmatch(text.strip()))


def mostly_values(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell.strip()]
    return sum(map(is_value, filled)) * 2 > len(filled)


@dataclass(frozen=True)
class _Line:
    number: int
    cells: dict[int, str]
    spans_columns: bool

    @property
    def has_values(self) -> bool:
        return any(map(is_value, self.cells.values()))

    @property
    def is_caption(self) -> bool:
        """Whether the row is like `Exported: | today` or `Owner: Ann | Date: Monday`."""
        texts = list(self.cells.values())
        return texts[0].endswith((":", "：")) or all(re.search("[:：].", text) for text in texts)


def _lines(grid: Grid) -> list[_Line]:
    return [
        _Line(
            number,
            _filled_cells(grid, number),
            any((number, i) in grid.repeats for i in range(len(row))),
        )
        for number, row in islice(grid.rows.items(), _SEARCHED_ROWS)
    ]


def _find_header(lines: list[_Line]) -> int:
    """Return the header's index: the first fullest row, unless an incomplete header is above it."""
    at = max(range(len(lines)), key=lambda index: len(lines[index].cells))
    full = lines[at]
    block = at  # This becomes the start of the unbroken run of rows around the fullest.
    while block and lines[block - 1].number + 1 == lines[block].number:
        block -= 1
    above = [index for index in range(at) if not lines[index].is_caption]
    if at - 1 in above and _lacks_only_a_corner(lines[at - 1], full):
        return at - 1
    if _is_words_over_values(lines, at):
        return at
    several = [index for index in above if len(lines[index].cells) > 1]
    wide = [index for index in several if len(lines[index].cells) * 2 >= len(full.cells)]
    if full.has_values and not all(map(_YEAR.fullmatch, filter(is_value, full.cells.values()))):
        # The fullest row is data, so the header is the fullest row of words above it.
        worded = [index for index in several if not lines[index].has_values]
        return max(reversed(worded or wide or [block]), key=lambda index: len(lines[index].cells))
    if at - block > 1 and sum(len(line.cells) > 1 for line in lines) * 2 <= max(len(lines) - at, 2):
        return block  # The table has one column, with a comment or two beside it.
    return next((i for i in wide if i >= block and not lines[i].spans_columns), at)


def _is_words_over_values(lines: list[_Line], at: int) -> bool:
    """Return whether a row has only words, above a column of numbers or dates, as a header does."""
    columns = (
        [line.cells.get(column, "") for line in lines[at + 1 :]] for column in lines[at].cells
    )
    return not lines[at].has_values and any(map(mostly_values, columns))


def _joined_names(upper: _Line, grid: Grid, lower: _Line, names: Row) -> Row | None:
    """Join a header with the row above it, or return None if that row is not part of it.

    For example, `2025` over `income` and `cost` gives `2025 income` and `2025 cost`.
    """
    repeated = len(set(lower.cells.values())) < len(lower.cells)
    tied = upper.spans_columns and any(
        lower.cells.get(i) == text for i, text in upper.cells.items()
    )
    if upper.number + 1 != lower.number or len(upper.cells) < 2 or not (repeated or tied):
        return None
    joined, group = [], ""
    for cell, name in zip(grid.rows[upper.number], names, strict=True):
        # A text file has no merged cells, so there a group's name applies until the next one.
        group = cell.strip() or ("" if upper.spans_columns or not name.strip() else group)
        joined.append(name if group in ("", name.strip()) else f"{group} {name}".strip())
    return joined


def _lacks_only_a_corner(line: _Line, full: _Line) -> bool:
    """Return whether a row lacks only its first cell, as a header above row names does."""
    missing = full.cells.keys() - line.cells.keys()
    return missing == {min(full.cells)} and line.number + 1 == full.number
