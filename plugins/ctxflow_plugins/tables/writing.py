"""Rows as CSV text."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from typing import Any


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    lines = []
    buffer = io.StringIO()
    writer = csv.writer(buffer)  # Its CRLF makes it quote cells that hold either character.
    for row in rows:
        writer.writerow(
            json.dumps(cell, ensure_ascii=False) if isinstance(cell, list | dict) else cell
            for cell in row
        )
        lines.append(buffer.getvalue().removesuffix("\r\n"))
        buffer.seek(0)
        buffer.truncate()
    return "\n".join(lines)


def unique_names(header: Sequence[str]) -> list[str]:
    """Keys for rows: a blank name becomes `column_3`, and a second `id` becomes `id_2`."""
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
