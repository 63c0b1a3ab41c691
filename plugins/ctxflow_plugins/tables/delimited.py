"""Reads CSV, TSV and other delimited text."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from typing import Any

import ctxflow
from ctxflow_plugins.tables.grid import MAX_FILE_BYTES, Grid, check_cells

_SEPARATORS = ",;\t|"
DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?[^\w\r\n]*(?:\r\n|\n|\r)', re.IGNORECASE)
_FENCED = re.compile(r"```\w*\r?\n(.*\n)```\s*", re.DOTALL)
_SAMPLE_ROWS = 200


def read_delimited(text: str, separator: str | None, *, prefer_tab: bool) -> Grid:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
    text = text.removesuffix("\x1a")  # This is DOS's end-of-file mark.
    if fenced := _FENCED.fullmatch(text):  # Text copied from a model's reply may have a fence.
        text = f"\n{fenced[1]}"
    if declared := DECLARED_SEPARATOR.match(text):
        text, separator = text[declared.end() :], separator or declared[1]
    separator = "\t" if separator in ("tab", "\\t") else separator
    if separator is None:
        separator = find_separator(text, prefer_tab)
    elif len(separator) != 1 or separator in '"\r\n':
        raise ctxflow.ProducerError('`separator` must be one character, such as ";" or "\\t"')
    rows = _parse(text, separator, first_line=2 if declared else 1)
    width = max(map(len, rows.values()), default=0)
    return Grid({number: row + [""] * (width - len(row)) for number, row in rows.items()})


def find_separator(text: str, prefer_tab: bool) -> str:
    """Return the separator that splits the most rows, and splits them the most evenly."""
    sample = text[:1_000_000]

    def score(separator: str) -> tuple[float, bool, int]:
        reader = csv.reader(io.StringIO(sample, newline=""), delimiter=separator)
        rows = list(islice((row for row in reader if any(row)), _SAMPLE_ROWS))
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if not widths or (separator != "," and widths.total() * 2 < len(rows)):
            return 0, separator == ",", 0
        width, count = widths.most_common(1)[0]
        # Commas turn up inside values far more often than tabs and semicolons do.
        favoured = (separator == "\t" and prefer_tab) or (
            separator in "\t;" and count == len(rows) > 1
        )
        return (widths.total() + count) / len(rows), favoured, width

    return max(_SEPARATORS, key=score)


def dialect_of(text: str, separator: str) -> dict[str, Any]:
    """Return the options for `csv.reader`."""
    # People often type `a, "b, c"`. In other files, a leading space is part of the value.
    first = next((line for line in text[:100_000].splitlines() if line.count(separator)), "")
    spaced = separator != "\t" and 0 < first.count(separator) == first.count(f"{separator} ")
    return {"delimiter": separator, "skipinitialspace": spaced}


def _parse(text: str, separator: str, first_line: int) -> dict[int, list[str]]:
    dialect = dialect_of(text, separator)
    try:
        return _rows(text, dialect | {"strict": True}, first_line)
    except csv.Error:
        pass  # A quote does not open or close a cell as it should.
    if separator == "\t":  # Such files are often written with no quoting at all.
        return _rows(text, dialect | {"quoting": csv.QUOTE_NONE}, first_line)
    return _rows(f"{text}\n\n", dialect, first_line)


def _rows(text: str, dialect: dict[str, Any], first_line: int) -> dict[int, list[str]]:
    lines = io.StringIO(text, newline="").readlines()
    reader = csv.reader(lines, **dialect)
    rows: dict[int, list[str]] = {}
    width = begun = 0
    for number, row in enumerate(reader, 1):
        if reader.line_num > begun + 1 and "strict" not in dialect:
            _check_quotes(lines[begun : reader.line_num], dialect, begun + first_line)
        begun = reader.line_num
        if any(cell.strip() for cell in row):
            rows[number] = row
            width = max(width, len(row))
            check_cells(len(rows), width)
    return rows


def _check_quotes(lines: list[str], dialect: dict[str, Any], line: int) -> None:
    """Refuse a multi-line row with an unclosed quote, which would swallow the rows after it."""
    try:
        list(csv.reader(lines, strict=True, **dialect))
    except csv.Error:
        raise ctxflow.ProducerError(
            f'a quote (") that opens in the row at line {line} never closes; close it, or '
            'write a quote inside a quoted cell as ""'
        ) from None
