"""Reads a table from HTML, which many web applications export under the name of a workbook."""

import re
from html.parser import HTMLParser

import ctxflow
from ctxflow_plugins.tables.grid import Cell, Details, Grid, check_cells
from ctxflow_plugins.tables.workbook import make_grid

_HAS_TABLE = re.compile(
    r"\s*<(\?xml|!doctype|!--|html|table|meta|head|body|style|div|h[1-6])", re.I
)
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")


def is_html(text: str) -> bool:
    return bool(_HAS_TABLE.match(text) and re.search(r"<t[dh][\s>]", text, re.IGNORECASE))


def read_html(text: str, wanted: str | int | None) -> Grid:
    """Read one table of a page: the one numbered `wanted`, or else the largest."""
    parser = _Tables()
    parser.feed(text)
    parser.close()
    tables = [table for table in parser.tables if table.texts()]
    if not tables:
        return Grid({})
    if wanted in (None, ""):
        table = max(tables, key=lambda each: len(each.cells))
    elif str(wanted).isdecimal() and 1 <= int(str(wanted)) <= len(tables):
        table = tables[int(str(wanted)) - 1]
    else:
        raise ctxflow.ProducerError(f"there is no table `{wanted}`; count from 1 to {len(tables)}")
    grid = make_grid(table.texts(), table.details)
    grid.notes[:0] = filter(None, (" ".join(each.split()) for each in table.headings))
    if len(tables) > 1 and wanted in (None, ""):
        number = tables.index(table) + 1
        grid.omissions.append(f"Read table {number} of {len(tables)}. Choose one with `sheet`.")
    return grid


class _Table:
    def __init__(self, headings: list[str]) -> None:
        self.headings = headings
        """The table's caption, and the headings since the table before it."""
        self.cells: dict[Cell, list[str]] = {}
        self.details = Details()
        self.open_cell: Cell | None = None
        self._covered: set[Cell] = set()
        self._row, self._column = -1, 0

    def start_row(self) -> None:
        self._row, self._column, self.open_cell = self._row + 1, 0, None

    def start_cell(self, rows: int, columns: int) -> None:
        row = self._row = max(self._row, 0)
        while (row, self._column) in self._covered:
            self._column += 1
        left, self._column = self._column, self._column + columns
        check_cells(row + rows, self._column)
        self.open_cell = row, left
        self.cells[row, left] = []
        if rows * columns > 1:
            self.details.merges.append(((row, left), (row + rows - 1, self._column - 1)))
            below = range(row + 1, row + rows)
            self._covered.update((r, c) for r in below for c in range(left, self._column))

    def texts(self) -> dict[int, dict[int, str]]:
        found: dict[int, dict[int, str]] = {}
        for (row, column), pieces in self.cells.items():
            lines = (" ".join(line.split()) for line in "".join(pieces).split("\n"))
            if text := "\n".join(filter(None, lines)):
                found.setdefault(row, {})[column] = text
        return found


class _Tables(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.tables: list[_Table] = []
        self._open: list[_Table] = []
        self._is_hidden = False
        self._headings: list[str] = []
        self._open_heading: list[str] | None = None  # The list whose last item is being read.

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes, self._is_hidden = dict(attrs), tag in ("script", "style")
        if tag == "table":
            self.tables.append(_Table(self._headings))
            self._open.append(self.tables[-1])
            self._headings = []
        if tag in (("caption",) if self._open else _HEADINGS):
            self._open_heading = self._open[-1].headings if self._open else self._headings
            self._open_heading.append("")
        elif tag in ("table", "tr"):
            self._open_heading = None
        if not self._open:
            return
        table = self._open[-1]
        if tag == "tr":
            table.start_row()
        elif tag in ("td", "th"):
            table.start_cell(_span(attributes.get("rowspan")), _span(attributes.get("colspan")))
        elif tag in ("br", "p", "div", "li"):
            self._write("\n")
        elif tag == "a" and table.open_cell and (url := attributes.get("href")):
            table.details.links.setdefault(table.open_cell, url)

    def handle_endtag(self, tag: str) -> None:
        self._is_hidden = False
        if tag in (*_HEADINGS, "caption"):
            self._open_heading = None
        elif self._open and tag == "table":
            self._open.pop()
        elif self._open and tag in ("td", "th", "tr"):
            self._open[-1].open_cell = None

    def handle_data(self, data: str) -> None:
        if self._open_heading:
            self._open_heading[-1] += data
        elif not self._is_hidden:
            self._write(data.replace("\n", " "))

    def _write(self, text: str) -> None:
        if self._open and (table := self._open[-1]).open_cell:
            table.cells[table.open_cell].append(text)


def _span(written: str | None) -> int:
    """Read a `rowspan` or `colspan`. Browsers allow a `colspan` of at most 1,000."""
    digits = re.match(r"\s*([0-9]{1,6})", written or "")
    return min(max(int(digits[1]), 1), 1000) if digits else 1
