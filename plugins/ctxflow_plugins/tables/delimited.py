"""CSV and its relatives."""

import csv
import io
import re
from collections import Counter
from itertools import islice

import ctxflow
from ctxflow_plugins.tables.grid import MAX_FILE_BYTES, Grid, check_cells

_SEPARATORS = ",;\t|"
_DECLARED = re.compile(r'"?sep=(.)"?[^\w\r\n]*(?:\r\n|\n|\r)', re.IGNORECASE)
_FENCED = re.compile(r"```\w*\r?\n(.*\n)```\s*", re.DOTALL)
_SAMPLE_ROWS = 200


def read_delimited(text: str, separator: str | None, *, prefer_tab: bool) -> Grid:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
    text = text.removesuffix("\x1a")  # the end-of-file mark of DOS
    if fenced := _FENCED.fullmatch(text):  # as when copied from a model's reply
        text = f"\n{fenced[1]}"
    if declared := _DECLARED.match(text):
        text, separator = text[declared.end() :], separator or declared[1]
    separator = "\t" if separator in ("tab", "\\t") else separator
    if separator is None:
        separator = _find_separator(text, prefer_tab)
    elif len(separator) != 1 or separator in '"\r\n':
        raise ctxflow.ProducerError('`separator` must be one character, such as ";" or "\\t"')
    rows = _parse(text, separator, first_line=2 if declared else 1)
    width = max(map(len, rows.values()), default=0)
    return Grid({number: row + [""] * (width - len(row)) for number, row in rows.items()})


def _find_separator(text: str, prefer_tab: bool) -> str:
    """The one that splits the most rows, and splits them the most evenly."""
    sample = text[:1_000_000]

    def score(separator: str) -> tuple[float, bool, int]:
        reader = csv.reader(io.StringIO(sample, newline=""), delimiter=separator)
        rows = list(islice((row for row in reader if any(row)), _SAMPLE_ROWS))
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if not widths or (separator != "," and widths.total() * 2 < len(rows)):
            return 0, separator == ",", 0
        width, count = widths.most_common(1)[0]
        # Commas turn up inside values far more often than tabs do.
        favoured = separator == "\t" and (prefer_tab or count == len(rows))
        return (widths.total() + count) / len(rows), favoured, width

    return max(_SEPARATORS, key=score)


def _parse(text: str, separator: str, first_line: int) -> dict[int, list[str]]:
    # `a, "b, c"` is typed by hand often enough; elsewhere a leading space is part of the value.
    first = next((line for line in text[:100_000].splitlines() if line.count(separator)), "")
    spaced = separator != "\t" and 0 < first.count(separator) == first.count(f"{separator} ")
    ending = "\ue000end of the file\ue000"
    source = io.StringIO(f"{text}\n{ending}", newline="")
    reader = csv.reader(source, delimiter=separator, skipinitialspace=spaced)
    rows: dict[int, list[str]] = {}
    width, line = 0, first_line
    for number, row in enumerate(reader, 1):
        if row == [ending]:
            break
        if row and row[-1].endswith(ending):
            raise ctxflow.ProducerError(
                f'a quote (") that opens in the row at line {line} never closes; close it, or '
                'write a quote inside a quoted cell as ""'
            )
        line = reader.line_num + first_line
        if any(cell.strip() for cell in row):
            rows[number] = row
            width = max(width, len(row))
            check_cells(len(rows), width)
    return rows
