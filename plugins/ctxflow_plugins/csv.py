"""The `csv` producer."""

from pathlib import Path

import ctxflow
from ctxflow_plugins.tables.dates import dates_to_iso
from ctxflow_plugins.tables.layout import find_table
from ctxflow_plugins.tables.reading import read_sheet
from ctxflow_plugins.tables.shortening import ends_in_description, shorten
from ctxflow_plugins.tables.units import unit_notes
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
    """A sheet of an xlsx, xls, ods, csv, tsv or HTML file. Fields: columns, rows, notes, links."""
    if max_rows is not None and max_rows < 0:
        raise ctxflow.ProducerError("`max_rows` cannot be negative")
    grid = read_sheet(file, sheet, encoding, separator)
    table = find_table(grid, header)
    columns = unique_names(table.header or [""] * len(table.indexes))
    date_notes = dates_to_iso(columns, table.rows)
    rows, cut = shorten(table.rows, max_rows)
    numbers = list(grid.rows)[len(grid.rows) - len(table.rows) :]
    shown = numbers[:max_rows] if cut else numbers
    units = unit_notes(grid, dict(zip(table.indexes, columns, strict=True)), shown)
    omissions = [*grid.omissions, *cut]
    if not (table.header or rows):
        omissions.append("The sheet is empty.")
    for omission in filter(None, [table.header_warning, *omissions]):
        ctxflow.warn(f"{file.name}: {omission}")
    return csv_table(
        table.header,
        columns,
        rows,
        ends_in_description=ends_in_description(table.rows),
        notes=[*table.titles, *grid.notes, *units, *date_notes, *omissions],
        links=grid.links,
    )
