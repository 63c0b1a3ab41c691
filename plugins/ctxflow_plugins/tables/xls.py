"""Error cells and zero-padded numbers in an xls workbook."""

import io
from collections.abc import Callable

from ctxflow_plugins.tables.grid import Details, check_cells, padded_digits


def xls_details(data: bytes) -> Callable[[str], Details]:
    def details_of(name: str) -> Details:
        import xlrd

        try:
            book = xlrd.open_workbook(
                file_contents=data,
                formatting_info=True,
                on_demand=True,
                ragged_rows=True,
                ignore_workbook_corruption=True,
                logfile=io.StringIO(),
            )
            sheet = book.sheet_by_name(name)
        except Exception as error:  # xlrd raises all kinds, AssertionError included.
            raise ValueError(str(error)) from None
        digits = [
            padded_digits(getattr(book.format_map.get(style.format_key), "format_str", None) or "")
            for style in book.xf_list
        ]
        details, width = Details(), 0
        for row in range(sheet.nrows):
            for column, cell in enumerate(sheet.row(row)):
                if cell.ctype == xlrd.XL_CELL_ERROR:
                    details.errors[row, column] = xlrd.error_text_from_code.get(
                        cell.value, "#ERROR!"
                    )
                elif cell.ctype == xlrd.XL_CELL_NUMBER and digits[cell.xf_index]:
                    details.digits[row, column] = digits[cell.xf_index]
                if cell.value != "":
                    width = max(width, column + 1)
                    check_cells(row + 1, width)
        return details

    return details_of
