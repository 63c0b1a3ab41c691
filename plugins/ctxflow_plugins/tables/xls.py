"""Finds error cells, number formats and links in an xls workbook."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ctxflow_plugins.tables.grid import Details, PasswordProtected, check_cells, padded_digits
from ctxflow_plugins.tables.units import unit_in_format

# An xlsx workbook with a password is kept, under this name, in the same container as an xls one.
_ENCRYPTED_XLSX = "EncryptedPackage".encode("utf-16-le")


@contextmanager
def _translating_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # xlrd raises all kinds, AssertionError included.
        raise PasswordProtected if "encrypted" in str(error) else ValueError(str(error)) from None


class XlsScan:
    def __init__(self, data: bytes) -> None:
        import xlrd

        try:
            with _translating_errors():
                self._book = xlrd.open_workbook(
                    file_contents=data,
                    formatting_info=True,
                    on_demand=True,
                    ragged_rows=True,
                    ignore_workbook_corruption=True,
                    logfile=io.StringIO(),
                )
        except ValueError:
            if _ENCRYPTED_XLSX in data:
                raise PasswordProtected from None
            raise

    def _cells(self, name: str) -> Iterator[tuple[int, int, Any]]:
        with _translating_errors():
            sheet = self._book.sheet_by_name(name)
        for row in range(sheet.nrows):
            cells = enumerate(sheet.row(row))
            yield from ((row, column, cell) for column, cell in cells if cell.value != "")

    def details(self, name: str) -> Details:
        import xlrd

        formats = (self._book.format_map.get(style.format_key) for style in self._book.xf_list)
        codes = [getattr(each, "format_str", None) or "" for each in formats]
        digits, units = list(map(padded_digits, codes)), list(map(unit_in_format, codes))
        details, width = Details(), 0
        for row, column, cell in self._cells(name):
            width = max(width, column + 1)
            check_cells(row + 1, width)
            if cell.ctype == xlrd.XL_CELL_ERROR:
                details.errors[row, column] = xlrd.error_text_from_code.get(cell.value, "#ERROR!")
            elif cell.ctype == xlrd.XL_CELL_NUMBER and digits[cell.xf_index]:
                details.digits[row, column] = digits[cell.xf_index]
            elif cell.ctype == xlrd.XL_CELL_NUMBER and units[cell.xf_index]:
                details.units[row, column] = units[cell.xf_index]
        for link in self._book.sheet_by_name(name).hyperlink_list:
            url = link.url_or_path if isinstance(link.url_or_path, str) else ""
            details.links[link.frowx, link.fcolx] = (
                f"{url}#{link.textmark}" if link.textmark else url
            )
        return details

    def is_empty(self, name: str) -> bool:
        return next(self._cells(name), None) is None
