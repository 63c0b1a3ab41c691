"""Writes a batch's results as JSON Lines or CSV, and reads them back to continue the batch."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

Record = dict[str, Any]

# A spreadsheet evaluates a cell that begins like this, unless the cell is a plain number.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
_FIRST_COLUMNS = ("row", "status")
_LAST_COLUMNS = ("error", "input_tokens", "output_tokens", "cost_usd", "run_id", "made_with", "key")


class NotBatchOutput(Exception):
    """The file was not written by a batch, or has another format or other columns."""


class Format(Protocol):
    """A file format for a batch's results."""

    header: bytes

    def line(self, record: Record) -> bytes: ...

    def read(self, path: Path) -> Iterator[tuple[Record, bytes]]:
        """Yield each result's `key`, `status` and `made_with`, together with its line.

        An incomplete last line is skipped.
        """

    def renumbered(self, line: bytes, number: int) -> bytes: ...


class JsonLines:
    header = b""

    def line(self, record: Record) -> bytes:
        return f"{json.dumps(record, ensure_ascii=False)}\n".encode(errors="backslashreplace")

    def read(self, path: Path) -> Iterator[tuple[Record, bytes]]:
        with path.open("rb") as file:
            for line in filter(bytes.strip, (each.removeprefix(b"\xef\xbb\xbf") for each in file)):
                try:
                    record = json.loads(line)
                    found = {key: str(record[key]) for key in ("key", "status", "made_with")}
                except (ValueError, LookupError, TypeError):
                    if line.endswith(b"\n") or not b'{"row": '.startswith(line[:8]):
                        raise NotBatchOutput from None
                else:
                    yield found, line.rstrip() + b"\n"

    def renumbered(self, line: bytes, number: int) -> bytes:
        return self.line(json.loads(line) | {"row": number})


class Csv:
    def __init__(self, columns: Sequence[str], outputs: Sequence[str], separator: str) -> None:
        self._columns, self._outputs, self._separator = columns, outputs, separator
        results = [f"output.{name}" for name in outputs] or ["output"]
        reserved = {*_FIRST_COLUMNS, *results, *_LAST_COLUMNS}
        given = [f"input.{name}" if name in reserved else name for name in columns]
        self._names = [_cell(name) for name in (*_FIRST_COLUMNS, *given, *results, *_LAST_COLUMNS)]
        # Without a byte order mark, Excel reads the file in the machine's own code page.
        self.header = b"\xef\xbb\xbf" + self._encode_row(self._names)

    def line(self, record: Record) -> bytes:
        output, fields = record["output"], record | record["usage"]
        results = [(output or {}).get(name) for name in self._outputs] or [output]
        given = (record["inputs"].get(name) for name in self._columns)
        cells = (
            *(fields[key] for key in _FIRST_COLUMNS),
            *given,
            *results,
            *(fields[k] for k in _LAST_COLUMNS),
        )
        return self._encode_row([_cell(each) for each in cells])

    def read(self, path: Path) -> Iterator[tuple[Record, bytes]]:
        csv.field_size_limit(max(csv.field_size_limit(), 2**30))
        with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
            rows = filter(None, csv.reader(file, delimiter=self._separator))
            if next(rows, self._names) != self._names:
                raise NotBatchOutput
            for cells in rows:
                if len(cells) == len(self._names) and re.fullmatch(r"k\w{20}-\d+", cells[-1]):
                    yield (
                        {"key": cells[-1], "status": cells[1], "made_with": cells[-2]},
                        self._encode_row(cells),
                    )
                elif next(rows, None):
                    raise NotBatchOutput

    def renumbered(self, line: bytes, number: int) -> bytes:
        return re.sub(rb'^"?\d*"?', str(number).encode(), line, count=1)

    def _encode_row(self, cells: Sequence[str]) -> bytes:
        """Encode a row. Every cell is quoted, since Excel may expect another separator."""
        buffer = io.StringIO()
        csv.writer(buffer, delimiter=self._separator, quoting=csv.QUOTE_ALL).writerow(cells)
        return buffer.getvalue().encode(errors="backslashreplace")


def _cell(value: Any) -> str:
    """Format a value as a cell. Text that a spreadsheet would evaluate gets a leading `'`."""
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value, ensure_ascii=False)
    return f"'{value}" if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value
