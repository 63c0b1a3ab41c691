"""Writes the same sheets as xlsx, xls or ods."""

import datetime
from dataclasses import dataclass

import openpyxl
import xlwt
from odf.opendocument import OpenDocumentSpreadsheet
from odf.table import Table, TableCell, TableRow
from odf.text import A, P


@dataclass
class Padded:
    """A number that its format shows with leading zeros."""

    number: int
    digits: int


@dataclass
class Formatted:
    number: float
    format: str
    shown: str


@dataclass
class Link:
    text: str
    url: str


EMPTY_RESULT = object()
DIVISION_BY_ZERO = object()


def write_workbook(path, sheets, merges=()):
    """Write the sheets in the format of the path's suffix.

    `merges` are (top, left, bottom, right) in the first sheet, counted from 0.
    """
    {".xlsx": _xlsx, ".xls": _xls, ".ods": _ods}[path.suffix](path, sheets, merges)
    return path


def _cells(rows):
    return [(r, c, v) for r, row in enumerate(rows) for c, v in enumerate(row) if v is not None]


def _xlsx(path, sheets, merges):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row, column, value in _cells(rows):
            cell = sheet.cell(row + 1, column + 1)
            if isinstance(value, Padded):
                cell.value, cell.number_format = value.number, "0" * value.digits
            elif isinstance(value, Formatted):
                cell.value, cell.number_format = value.number, value.format
            elif isinstance(value, Link):
                cell.value, cell.hyperlink = value.text, value.url
            else:
                cell.value = "#DIV/0!" if value is DIVISION_BY_ZERO else value
    for merge in merges:
        book.worksheets[0].merge_cells(None, *(index + 1 for index in merge))
    book.save(path)


def _xls(path, sheets, merges):
    book = xlwt.Workbook()
    for name, rows in sheets.items():
        sheet = book.add_sheet(name, cell_overwrite_ok=True)
        for row, column, value in _cells(rows):
            if value is DIVISION_BY_ZERO:
                sheet.row(row).set_cell_error(column, "#DIV/0!")
            elif isinstance(value, Padded):
                sheet.write(
                    row, column, value.number, xlwt.easyxf(num_format_str="0" * value.digits)
                )
            elif isinstance(value, Formatted):
                sheet.write(row, column, value.number, xlwt.easyxf(num_format_str=value.format))
            elif isinstance(value, datetime.date):
                sheet.write(row, column, value, xlwt.easyxf(num_format_str="d/m/yy h:mm"))
            else:
                sheet.write(row, column, value)
    for top, left, bottom, right in merges:
        book.get_sheet(0).merge(top, bottom, left, right)
    book.save(path)


def _ods_cell(value):
    shown, attributes = str(value), {"valuetype": "string"}
    if value is None:
        return TableCell()
    if isinstance(value, Link):
        cell, paragraph = TableCell(**attributes), P()
        paragraph.addElement(A(href=value.url, text=value.text))
        cell.addElement(paragraph)
        return cell
    if value is DIVISION_BY_ZERO:
        shown, attributes = (
            "#DIV/0!",
            {"valuetype": "string", "stringvalue": "", "formula": "of:=1/0"},
        )
    elif value is EMPTY_RESULT:
        shown, attributes = "", {"formula": 'of:=""'}
    elif isinstance(value, Padded):
        shown, attributes = (
            f"{value.number:0{value.digits}}",
            {"valuetype": "float", "value": value.number},
        )
    elif isinstance(value, Formatted):
        shown, attributes = value.shown, {"valuetype": "float", "value": value.number}
    elif isinstance(value, datetime.date):
        attributes = {"valuetype": "date", "datevalue": value.isoformat()}
    elif isinstance(value, int | float):
        attributes = {"valuetype": "float", "value": value}
    cell = TableCell(**attributes)
    for line in shown.split("\n"):
        cell.addElement(P(text=line))
    return cell


def _ods(path, sheets, merges):
    book = OpenDocumentSpreadsheet()
    spans = {(top, left): (bottom - top, right - left) for top, left, bottom, right in merges}
    for name, rows in sheets.items():
        table = Table(name=name)
        for row, values in enumerate(rows):
            line = TableRow()
            for column, value in enumerate(values or [None]):
                cell = _ods_cell(value)
                if span := spans.pop((row, column), None):
                    cell.setAttribute("numberrowsspanned", span[0] + 1)
                    cell.setAttribute("numbercolumnsspanned", span[1] + 1)
                line.addElement(cell)
            table.addElement(line)
        book.spreadsheet.addElement(table)
    book.save(path)
