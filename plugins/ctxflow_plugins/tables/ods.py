"""Finds merged cells, errors, unsaved formulas, number formats and links in an ods workbook."""

import io
import re
import zipfile
from collections.abc import Mapping

from ctxflow_plugins.tables.grid import Details, PasswordProtected, check_cells, check_characters
from ctxflow_plugins.tables.units import unit_in_text
from ctxflow_plugins.tables.xml_scan import scan

_CELL_TAGS = ("table-cell", "covered-table-cell")
_ERROR = re.compile(r"#[A-Z/0]+[!?]?|Err:\d+")


class OdsScan:
    """Scans every sheet at once, because calamine loads them all when it opens the file."""

    def __init__(self, data: bytes) -> None:
        archive = zipfile.ZipFile(io.BytesIO(data))
        manifest = "META-INF/manifest.xml"
        if manifest in archive.namelist() and b"encryption-data" in archive.read(manifest):
            raise PasswordProtected
        self._content = _Content()
        scan(archive.open("content.xml"), self._content)

    def details(self, name: str) -> Details:
        return self._content.sheets[name]

    def is_empty(self, name: str) -> bool:
        return name not in self._content.filled


class _Content:
    def __init__(self) -> None:
        self.sheets: dict[str, Details] = {}
        self.filled: set[str] = set()
        self._name = ""
        self._details = Details()
        self._row = self._column = self._width = self._characters = 0
        self._rows = 1
        self._cell: Mapping[str, str] = {}
        self._text: str | None = None

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        if tag == "table":
            self._name = attributes.get("table:name", "")
            self._details = self.sheets[self._name] = Details()
            self._row = self._width = 0
        elif tag == "table-row":
            self._rows, self._column = int(attributes.get("table:number-rows-repeated", 1)), 0
        elif tag in _CELL_TAGS:
            self._cell, self._text = attributes, None
        elif tag == "a" and (url := attributes.get("xlink:href")):
            self._details.links.setdefault((self._row, self._column), url)
        elif tag == "s":  # This tag stands for a run of spaces.
            self._characters += int(attributes.get("text:c", 1))
            check_characters(self._characters)

    def end(self, tag: str, text: str) -> None:
        if tag == "p":
            self._text = text
        elif tag == "table-row":
            self._row += self._rows
        elif tag in _CELL_TAGS:
            columns = int(self._cell.get("table:number-columns-repeated", 1))
            if self._text or "office:value-type" in self._cell or "table:formula" in self._cell:
                self._note_cells(columns)
            self._column += columns

    def _note_cells(self, columns: int) -> None:
        cell, details, text = self._cell, self._details, self._text or ""
        self.filled.add(self._name)
        self._width = max(self._width, self._column + columns)
        check_cells(self._row + self._rows, self._width)
        self._characters += len(text) * columns * self._rows
        check_characters(self._characters)
        down = int(cell.get("table:number-rows-spanned", 1)) - 1
        across = int(cell.get("table:number-columns-spanned", 1)) - 1
        formula = cell.get("table:formula")
        is_error = cell.get("calcext:value-type") == "error" or (formula and _ERROR.fullmatch(text))
        is_number = cell.get("office:value-type") in ("float", "percentage", "currency")
        unit = unit_in_text(text) if is_number and re.search(r"\d", text) else ""
        for row in range(self._row, self._row + self._rows):
            for column in range(self._column, self._column + columns):
                if down or across:
                    details.merges.append(((row, column), (row + down, column + across)))
                if unit:
                    details.units[row, column] = unit
                if is_error:
                    details.errors[row, column] = text or "#ERROR!"
                elif formula and "office:value-type" not in cell and self._text is None:
                    # A result of "" is saved as an empty paragraph, with no type.
                    details.unsaved_formulas[row, column] = formula.removeprefix("of:")
                elif text.startswith("0") and text.isdecimal():
                    details.digits[row, column] = len(text)
