"""Writes rows as CSV text."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import ctxflow


def csv_table(
    header: Sequence[str] | None,
    columns: Sequence[str],
    rows: Sequence[Sequence[Any]],
    *,
    ends_in_description: bool = False,
    **fields: object,
) -> ctxflow.Text:
    """Return rows as CSV text with fields.

    A token budget drops rows from the end, but keeps the header and a last row that describes the
    columns.
    """
    parts = [ctxflow.Part(line, (), None) for line in _lines([header] if header else [])]
    for number, (row, line) in enumerate(zip(rows, _lines(rows), strict=True), 1):
        priority = None if ends_in_description and number == len(rows) else 0
        parts.append(ctxflow.Part(line, [dict(zip(columns, row, strict=True))], priority))
    return ctxflow.Text.from_parts("rows", parts, columns=columns, **fields)


def _lines(rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    buffer = io.StringIO()
    writer = csv.writer(buffer)  # With the default CRLF, it quotes cells that hold CR or LF.
    for row in rows:
        writer.writerow(
            json.dumps(cell, ensure_ascii=False) if isinstance(cell, list | dict) else cell
            for cell in row
        )
        yield buffer.getvalue().removesuffix("\r\n")
        buffer.seek(0)
        buffer.truncate()


def unique_names(header: Sequence[str]) -> list[str]:
    """Make column names unique.

    A blank one becomes `column_3`, and a second `id` becomes `id_2`.
    """
    written = {name.strip() for name in header}
    names: dict[str, None] = {}
    counts: dict[str, int] = {}
    for number, cell in enumerate(header, 1):
        base = name = cell.strip() or f"column_{number}"
        while name in names or (name != cell.strip() and name in written):
            counts[base] = counts.get(base, 1) + 1
            name = f"{base}_{counts[base]}"
        names[name] = None
    return list(names)
