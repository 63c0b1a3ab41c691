"""Reads a batch's rows from JSON Lines, CSV or a workbook. Text files are streamed."""

import csv
import json
import math
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import ctxflow
from ctxflow_plugins.tables.delimited import DECLARED_SEPARATOR, dialect_of, find_separator
from ctxflow_plugins.tables.grid import MAX_FILE_BYTES
from ctxflow_plugins.tables.reading import is_workbook, read_sheet
from ctxflow_plugins.tables.writing import unique_names

_SAMPLE_BYTES = 256 * 1024
_MAX_CELL_CHARACTERS = 64 * 1024 * 1024
_HEADER_SEARCH_ROWS = 50
_UNDECODED = re.compile("[\udc80-\udcff]")

Cells = tuple[int, list[str] | str]
"""A row's number, with either its cells or an error message."""


@dataclass(frozen=True, slots=True)
class Row:
    number: int
    """The line number in JSON Lines, or else the row number that a spreadsheet would show."""
    values: dict[str, Any]
    problem: str | None = None
    is_text: bool = False
    """Whether the values are a table's cells, where an empty cell counts as a missing value."""
    is_workbook: bool = False
    numbers: dict[str, str] = field(default_factory=dict)
    """The plain form of each number that is written with separators or a currency."""


def read_rows(
    path: Path, names: Collection[str], sheet: str | None = None, encoding: str | None = None
) -> Iterator[Row]:
    """Yield the rows of a file. `names` are the names of the flow's inputs.

    A table's header is the row that matches the most of `names` among its first 50 non-empty rows.
    If rows tie, the earliest is the header.
    """
    try:
        with path.open("rb") as file:
            head = file.read(_SAMPLE_BYTES)
    except OSError as error:
        raise ctxflow.InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    if is_workbook(head):
        grid = read_sheet(path, sheet, encoding, None)
        for omission in grid.omissions:
            ctxflow.warn(f"{path.name}: {omission.replace('`sheet`', '--sheet')}")
        has_numbers = not head.lstrip(b"\xef\xbb\xbf\xff\xfe \r\n").startswith(b"<")
        for row in _table_rows(grid.rows.items(), names):
            yield replace(row, is_workbook=has_numbers)
        return
    codec = _encoding(path, head, encoding)
    try:
        with path.open(encoding=codec, errors="surrogateescape", newline="") as text:
            yield from _text_rows(path, text, names)
    except UnicodeError:  # In encodings such as UTF-16, a bad byte corrupts all that follows.
        raise ctxflow.InputError(f"{path} is not valid {codec}; save it again, as UTF-8") from None


def _text_rows(path: Path, text: TextIO, names: Collection[str]) -> Iterator[Row]:
    sample = text.read(_SAMPLE_BYTES).lstrip("\ufeff")
    text.seek(0)
    if re.match(r"\s*\[\s*[{\]]", sample):
        return _json_array_rows(path, text)
    if sample.lstrip().startswith("{") or path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        return _json_rows(path, text, sample)
    return _table_rows(_cells(text, sample, path.suffix.lower() == ".tsv"), names)


def _encoding(path: Path, head: bytes, given: str | None) -> str:
    """Return the given encoding, or detect the file's.

    Detection samples the non-ASCII lines, since only they tell encodings apart and they may come
    late in the file.
    """
    if given:
        ctxflow.decode_text(b"\n\n\n\n", encoding=given)  # This raises for an unknown encoding.
        return given
    if b"\0" not in head and not head.startswith(b"\xef\xbb\xbf"):
        with path.open("rb") as file:
            head = b"".join(islice((line for line in file if not line.isascii()), 2000))
    found = ctxflow.find_encoding(head, name=str(path))
    if found is None:
        raise ctxflow.InputError(
            f"{path} is not text in a known encoding; save it as UTF-8, or give --encoding"
        )
    return found


def _lines(text: TextIO) -> Iterator[str]:
    """Yield the lines without byte order marks or NULs.

    Concatenated files have several marks, and fixed-width exports pad their values with NULs.
    """
    return (line.lstrip("\ufeff").replace("\0", "") for line in text)


def _json_rows(path: Path, text: TextIO, sample: str) -> Iterator[Row]:
    if sample.lstrip().partition("\n")[0].strip() == "{" or sample.lstrip().startswith("["):
        raise ctxflow.InputError(f"{path} is not JSON Lines or a JSON array of objects")
    for number, line in enumerate(_lines(text), 1):
        if line.strip(" \t\r\n\x1a"):
            yield _json_row(number, line)


def _json_array_rows(path: Path, text: TextIO) -> Iterator[Row]:
    """Yield the items of one JSON array, which must be read whole."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ctxflow.InputError(
            f"{path} is over the limit of {MAX_FILE_BYTES:,} bytes for a JSON array; "
            "write one object on each line instead"
        )
    try:
        items = json.loads(text.read().lstrip("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise ctxflow.InputError(f"{path} is not valid JSON ({error}); repair it") from None
    for number, item in enumerate(items, 1):
        yield _json_row(number, json.dumps(item, ensure_ascii=False))


def _json_row(number: int, line: str) -> Row:
    try:
        return Row(number, _parse_object(line))
    except (ValueError, RecursionError) as error:
        return Row(number, {"line": _replace_undecoded(line.strip())}, str(error))


def _parse_object(line: str) -> dict[str, Any]:
    def finite(word: str) -> float:
        if not math.isfinite(number := float(word)):
            raise ValueError(f"JSON has no number {word}; write null, or put it in quotes")
        return number

    if _UNDECODED.search(line):
        raise ValueError(_NOT_TEXT)
    try:
        data = json.loads(line, parse_constant=finite, parse_float=finite)
    except json.JSONDecodeError as error:
        raise ValueError(f"this is not JSON ({error.msg}, at column {error.pos + 1})") from None
    if not isinstance(data, dict):
        raise ValueError('this is not a JSON object; write it as {"name": "value"}')
    return data


_NOT_TEXT = "it has bytes in another encoding than the rest of the file; save the file as UTF-8"


def _recording(lines: Iterable[str], seen: list[str]) -> Iterator[str]:
    for line in lines:
        seen.append(line)
        yield line


def _cells(text: TextIO, sample: str, prefer_tab: bool) -> Iterator[Cells]:
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_CHARACTERS))
    declared = DECLARED_SEPARATOR.match(sample)
    separator = declared[1] if declared else find_separator(sample, prefer_tab)
    dialect = dialect_of(sample[declared.end() if declared else 0 :], separator)
    lines: Iterator[str] = islice(_lines(text), 1 if declared else 0, None)
    number = 0
    while True:
        row_lines: list[str] = []
        reader = csv.reader(_recording(lines, row_lines), strict=True, **dialect)
        try:
            for cells in reader:
                number += 1
                row_lines.clear()
                yield number, _NOT_TEXT if any(map(_UNDECODED.search, cells)) else cells
            return
        except csv.Error:
            # A stray quote must not swallow the rows after it, so they are read again.
            number, lines = number + 1, chain(row_lines[1:], lines)
            quoting: Any = {"quoting": csv.QUOTE_NONE} if separator == "\t" else {}
            is_unclosed = row_lines[0].count('"') % 2 and not quoting
            problem = 'a quote (") never closes; write a quote inside a quoted cell as ""'
            yield (
                number,
                problem if is_unclosed else next(csv.reader(row_lines[:1], **dialect, **quoting)),
            )


def _table_rows(rows: Iterable[Cells], names: Collection[str]) -> Iterator[Row]:
    """Find the header, and yield the rows below it with their cells keyed by column name."""
    filled = (row for row in rows if any(cell.strip(" \t\x1a") for cell in row[1]))
    top = list(islice(filled, _HEADER_SEARCH_ROWS))
    known = {_normalise(name): name for name in names}
    scores = [
        len(known.keys() & map(_normalise, cells)) if isinstance(cells, list) else 0
        for _, cells in top
    ]
    header_index = scores.index(max(scores)) if scores else 0
    if top and isinstance(problem := top[header_index][1], str):
        raise ctxflow.InputError(f"the header in row {top[header_index][0]} is broken: {problem}")
    columns = (
        unique_names([known.get(_normalise(cell), cell) for cell in top[header_index][1]])
        if top
        else []
    )
    if header_index:
        ctxflow.warn(f"row {top[header_index][0]} is the header; what is above it was left out")
    for number, cells in chain(top[header_index + 1 :], filled):
        if isinstance(cells, str):
            yield Row(number, dict.fromkeys(columns, ""), cells, is_text=True)
            continue
        padded = chain(cells, [""] * len(columns))
        has_extra_cells = any(cell.strip() for cell in cells[len(columns) :])
        problem = "it has more cells than the header; put quotes around one that holds a separator"
        yield Row(
            number,
            dict(zip(columns, padded, strict=False)),
            problem if has_extra_cells else None,
            True,
        )


def _normalise(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip()).casefold()


def _replace_undecoded(text: str) -> str:
    return _UNDECODED.sub("\ufffd", text)
