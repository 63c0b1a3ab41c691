"""The rows of a batch. Text files are read as a stream."""

import csv
import json
import math
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import ctxflow
from ctxflow_plugins.tables.delimited import DECLARED_SEPARATOR, dialect_of, find_separator
from ctxflow_plugins.tables.reading import is_workbook, read_sheet
from ctxflow_plugins.tables.writing import unique_names

_SAMPLE_BYTES = 256 * 1024
_LONGEST_ROW = 64 * 1024 * 1024
_ROWS_ABOVE_HEADER = 50
_UNDECODED = re.compile("[\udc80-\udcff]")

Cells = tuple[int, list[str] | str]
"""A row's number, with its cells or with what is wrong with it."""


@dataclass(frozen=True, slots=True)
class Row:
    number: int
    """Its line in JSON Lines, or else its row as a spreadsheet numbers them."""
    values: dict[str, Any]
    problem: str | None = None
    is_text: bool = False
    """Its values are cells, of which an empty one is no value."""


def read_rows(
    path: Path, names: Collection[str], sheet: str | None = None, encoding: str | None = None
) -> Iterator[Row]:
    """A table's header is its first row that has one of `names`."""
    try:
        with path.open("rb") as file:
            head = file.read(_SAMPLE_BYTES)
    except OSError as error:
        raise ctxflow.InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    if is_workbook(head):
        grid = read_sheet(path, sheet, None, None)
        for omission in grid.omissions:
            ctxflow.warn(f"{path.name}: {omission.replace('`sheet`', '--sheet')}")
        yield from _named(grid.rows.items(), names)
        return
    codec = _encoding(path, head, encoding)
    try:
        with path.open(encoding=codec, errors="surrogateescape", newline="") as text:
            yield from _text_rows(path, text, names)
    except UnicodeError:  # In UTF-16 and its like, a bad byte spoils all that follows.
        raise ctxflow.InputError(f"{path} is not valid {codec}; save it again, as UTF-8") from None


def _text_rows(path: Path, text: TextIO, names: Collection[str]) -> Iterator[Row]:
    sample = text.read(_SAMPLE_BYTES).lstrip("\ufeff")
    text.seek(0)
    if sample.lstrip().startswith("{") or path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        return _json_rows(path, text, sample)
    return _named(_cells(text, sample, path.suffix.lower() == ".tsv"), names)


def _encoding(path: Path, head: bytes, given: str | None) -> str:
    """Only lines with high bytes tell encodings apart, and they may come late in the file."""
    if given:
        ctxflow.decode_text(b"\n\n\n\n", encoding=given)  # It says so, if there is no such thing.
        return given
    if b"\0" not in head and not head.startswith(b"\xef\xbb\xbf"):
        with path.open("rb") as file:
            head = b"".join(islice((line for line in file if not line.isascii()), 2000))
    found = ctxflow.find_encoding(head, name=str(path)) if head else "utf-8"
    if found is None:  # This raises, unless it is UTF-8 with NULs after its values.
        ctxflow.decode_text(head.rpartition(b"\n")[0] or head, name=str(path))
    return found or "utf-8"


def _lines(text: TextIO) -> Iterator[str]:
    """Files that were joined have several marks, and fixed-width exports pad with NULs."""
    return (line.lstrip("\ufeff").replace("\0", "") for line in text)


def _json_rows(path: Path, text: TextIO, sample: str) -> Iterator[Row]:
    if sample.lstrip().partition("\n")[0].strip() == "{" or sample.lstrip().startswith("["):
        raise ctxflow.InputError(f"{path} is not JSON Lines; write one object on each line")
    for number, line in enumerate(_lines(text), 1):
        if line.strip(" \t\r\n\x1a"):
            try:
                yield Row(number, _object(line))
            except (ValueError, RecursionError) as error:
                yield Row(number, {"line": _repaired(line.strip())}, str(error))


def _object(line: str) -> dict[str, Any]:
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


def _cells(text: TextIO, sample: str, prefer_tab: bool) -> Iterator[Cells]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_ROW))
    declared = DECLARED_SEPARATOR.match(sample)
    separator = declared[1] if declared else find_separator(sample, prefer_tab)
    dialect = dialect_of(sample[declared.end() if declared else 0 :], separator)
    lines: Iterator[str] = islice(_lines(text), int(bool(declared)), None)
    number = 0
    while True:
        taken: list[str] = []
        reader = csv.reader((taken.append(each) or each for each in lines), strict=True, **dialect)  # type: ignore[func-returns-value]
        try:
            for cells in reader:
                number += 1
                taken.clear()
                yield number, _NOT_TEXT if any(map(_UNDECODED.search, cells)) else cells
            return
        except csv.Error:
            # A stray quote must not swallow the rows after it, so they are read again.
            number, lines = number + 1, chain(taken[1:], lines)
            quoting: Any = {"quoting": csv.QUOTE_NONE} if separator == "\t" else {}
            is_open = taken[0].count('"') % 2 and not quoting
            problem = 'a quote (") never closes; write a quote inside a quoted cell as ""'
            yield number, problem if is_open else next(csv.reader(taken[:1], **dialect, **quoting))


def _named(rows: Iterable[Cells], names: Collection[str]) -> Iterator[Row]:
    filled = (row for row in rows if any(cell.strip(" \t\x1a") for cell in row[1]))
    top, known = list(islice(filled, _ROWS_ABOVE_HEADER)), {_loose(name): name for name in names}
    scores = [len(known.keys() & map(_loose, cells)) * isinstance(cells, list) for _, cells in top]
    at = scores.index(max(scores)) if scores else 0
    columns = unique_names([known.get(_loose(cell), cell) for cell in top[at][1]]) if top else []
    if at:
        ctxflow.warn(f"row {top[at][0]} is the header; what is above it was left out")
    for number, cells in chain(top[at + 1 :], filled):
        if isinstance(cells, str):
            yield Row(number, dict.fromkeys(columns, ""), cells, is_text=True)
            continue
        padded = chain(cells, [""] * len(columns))
        is_over = any(cell.strip() for cell in cells[len(columns) :])
        problem = "it has more cells than the header; put quotes around one that holds a separator"
        yield Row(
            number, dict(zip(columns, padded, strict=False)), problem if is_over else None, True
        )


def _loose(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip()).casefold()


def _repaired(text: str) -> str:
    return _UNDECODED.sub("\ufffd", text)
