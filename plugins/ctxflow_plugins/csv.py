"""The `csv` producer."""

from pathlib import Path

import ctxflow
from ctxflow_plugins.tables.dates import dates_to_iso
from ctxflow_plugins.tables.layout import find_table
from ctxflow_plugins.tables.reading import read_sheet
from ctxflow_plugins.tables.shortening import ends_in_rules, shorten
from ctxflow_plugins.tables.writing import csv_table, unique_names


@ctxflow.producer
def csv(
    file: Path,
    sheet: str | int | None = None,
    header: int | bool = True,
    max_rows: int | None = None,
    encoding: str | None = None,
    separator: str | None = None,
) -> ctxflow.Text:
    """A sheet of an xlsx, xls, ods, csv or tsv file, as CSV. Fields: columns, rows, notes."""
    if max_rows is not None and max_rows < 0:
        raise ctxflow.ProducerError("`max_rows` cannot be negative")
    grid = read_sheet(file, sheet, encoding, separator)
    table = find_table(grid, header)
    columns = unique_names(table.header or [""] * table.width)
    doubts = dates_to_iso(columns, table.rows)
    rows, cut = shorten(table.rows, max_rows)
    omissions = [*grid.omissions, *cut, *([] if table.header or rows else ["The sheet is empty."])]
    for omission in filter(None, [table.doubt, *omissions]):
        ctxflow.warn(f"{file.name}: {omission}")
    return csv_table(
        table.header,
        columns,
        rows,
        ends_in_rules=ends_in_rules(table.rows),
        notes=[*table.titles, *grid.remarks, *doubts, *omissions],
    )
