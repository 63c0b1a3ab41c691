"""Finds error cells, unsaved formulas, number formats and links in an xlsx workbook."""

import io
import posixpath
import re
import zipfile
from collections.abc import Mapping
from functools import lru_cache
from typing import IO

from ctxflow_plugins.tables.grid import Cell, Details, check_cells, check_characters, padded_digits
from ctxflow_plugins.tables.units import unit_in_format
from ctxflow_plugins.tables.xml_scan import scan

_CELL_CONTENT = re.compile(rb"<(\w+:)?(v|is|f)[ >]")
_HYPERLINK = re.compile(r'HYPERLINK\(\s*"([^"]+)"\s*[,)]', re.IGNORECASE)
# The formats that a workbook refers to by number without defining them, if they show a unit.
_BUILT_IN_FORMATS = {"9": "0%", "10": "0%", **dict.fromkeys(("5", "6", "7", "8", "42", "44"), "$0")}
_PEEK_BYTES = 1024 * 1024


class XlsxScan:
    def __init__(self, data: bytes) -> None:
        self._archive = zipfile.ZipFile(io.BytesIO(data))
        self._members = {name.lower(): name for name in self._archive.namelist()}
        self._book = _Book()
        for part in ("workbook.xml", "_rels/workbook.xml.rels", "styles.xml", "sharedstrings.xml"):
            if f"xl/{part}" in self._members:
                scan(self._archive.open(self._members[f"xl/{part}"]), self._book)

    def _part(self, name: str) -> str:
        target = self._book.targets[self._book.sheets[name]]
        return posixpath.normpath(posixpath.join("/xl", target))[1:].lower()

    def _open(self, name: str) -> IO[bytes]:
        return self._archive.open(self._members[self._part(name)])

    def details(self, name: str) -> Details:
        folder, file = posixpath.split(self._part(name))
        relations = _Book()
        if member := self._members.get(f"{folder}/_rels/{file}.rels"):
            scan(self._archive.open(member), relations)
        sheet = _Sheet(self._book, relations.targets)
        scan(self._open(name), sheet)
        return sheet.details

    def is_empty(self, name: str) -> bool:
        with self._open(name) as xml:
            return not _CELL_CONTENT.search(xml.read(_PEEK_BYTES)) and not xml.read(1)


class _Book:
    def __init__(self) -> None:
        self.sheets: dict[str, str] = {}
        self.targets: dict[str, str] = {}
        self.style_digits: dict[str, int] = {}
        self.style_units: dict[str, str] = {}
        self.string_lengths: list[int] = []
        self._formats: dict[str, str] = {}
        self._styles: int | None = None

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        if tag == "si":
            self.string_lengths.append(0)
        elif tag == "sheet":
            self.sheets[attributes["name"]] = _relation(attributes)
        elif tag == "Relationship":
            self.targets[attributes["Id"]] = attributes["Target"]
        elif tag == "numFmt":
            self._formats.setdefault(attributes["numFmtId"], attributes.get("formatCode", ""))
        elif tag == "cellXfs":
            self._styles = 0
        elif tag == "xf" and self._styles is not None:
            number = attributes.get("numFmtId", "")
            number_format = self._formats.get(number) or _BUILT_IN_FORMATS.get(number, "")
            self.style_digits[str(self._styles)] = padded_digits(number_format)
            self.style_units[str(self._styles)] = unit_in_format(number_format)
            self._styles += 1

    def end(self, tag: str, text: str) -> None:
        if tag == "cellXfs":
            self._styles = None
        elif tag == "t" and self.string_lengths:
            self.string_lengths[-1] += len(text)


def _relation(attributes: Mapping[str, str]) -> str:
    return next((value for key, value in attributes.items() if key.endswith(":id")), "")


def _cell(reference: str) -> Cell:
    letters = reference.rstrip("0123456789")
    return int(reference[len(letters) :]) - 1, _column(letters)


@lru_cache(maxsize=1024)
def _column(letters: str) -> int:
    number = 0
    for letter in letters.upper():
        number = number * 26 + ord(letter) - ord("A") + 1
    return number - 1


class _Sheet:
    def __init__(self, book: _Book, targets: Mapping[str, str]) -> None:
        self._targets = targets
        self.details = Details()
        self._book = book
        self._row = self._column = -1
        self._cell: Mapping[str, str] = {}
        self._formula: str | None = None
        self._value: str | None = None
        self._span: tuple[int, int, int, int] | None = None
        self._characters = 0

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        if tag == "c":
            self._cell, self._formula, self._value = attributes, None, None
            if reference := attributes.get("r"):
                self._row, self._column = _cell(reference)
            else:
                self._column += 1
        elif tag == "row":
            self._row, self._column = int(attributes.get("r", self._row + 2)) - 1, -1
        elif tag == "hyperlink":
            self._note_link(attributes)

    def _note_link(self, attributes: Mapping[str, str]) -> None:
        """Record a link. One that covers a range of cells is given for its first cell."""
        url, place = self._targets.get(_relation(attributes), ""), attributes.get("location")
        if first := re.match(r"[A-Za-z]+\d+", attributes.get("ref", "")):
            self.details.links[_cell(first[0])] = f"{url}#{place}" if place else url

    def end(self, tag: str, text: str) -> None:
        if tag in ("v", "t"):
            self._value = text
        elif tag == "f":
            self._formula = text
        elif tag == "c" and (self._value is not None or self._formula is not None):
            self._note_cell()

    def _note_cell(self) -> None:
        row, column = cell = self._row, self._column
        top, left, bottom, right = self._span or (*cell, *cell)
        self._span = top, left, bottom, right = (
            min(top, row),
            min(left, column),
            max(bottom, row),
            max(right, column),
        )
        check_cells(bottom - top + 1, right - left + 1)
        kind = self._cell.get("t", "n")
        if self._formula and (link := _HYPERLINK.match(self._formula)):
            self.details.links[cell] = link[1]
        if kind == "n" and (unit := self._book.style_units.get(self._cell.get("s", ""))):
            self.details.units[cell] = unit
        if kind == "s" and self._value:
            self._characters += self._book.string_lengths[int(self._value)]
            check_characters(self._characters)
        elif kind == "e":
            self.details.errors[cell] = self._value or "#ERROR!"
        elif self._formula is not None and not self._value and kind != "str":
            self.details.unsaved_formulas[cell] = f"={self._formula or '(shared formula)'}"
        elif kind == "n" and (digits := self._book.style_digits.get(self._cell.get("s", ""))):
            self.details.digits[cell] = digits
