"""Prints styled text and tables on standard output."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ctxflow_cli import streams

STATUS_STYLES = {
    **dict.fromkeys(("running", "reasoning", "writing"), "cyan"),
    **dict.fromkeys(("filled", "done"), "green"),
    **dict.fromkeys(("stale", "late", "interrupted", "waiting"), "yellow"),
    "failed": "red",
}


def console() -> Console:
    stream = streams.result_stream()
    return Console(file=stream, width=None if stream.isatty() else 100, soft_wrap=True)


def plain(text: str, style: str = "") -> Text:
    """Return text with its control characters escaped, and with no markup interpreted."""
    return Text(streams.escape_controls(text), style)


def print_columns(rows: Iterable[Sequence[str | Text]], *, right: Sequence[int] = ()) -> None:
    """Print a table whose first row is the heading. `right` lists the right-aligned columns.

    Nothing is truncated or wrapped, so that the lines can be searched.
    """
    cells = [[plain(c) if isinstance(c, str) else c for c in row] for row in rows]
    widths = [max(cell_len(cell.plain) for cell in column) for column in zip(*cells, strict=True)]
    out = console()
    for number, row in enumerate(cells):
        for index, cell in enumerate(row):
            cell.align("right" if index in right else "left", widths[index])
        line = Text("  ").join(row)
        line.rstrip()
        out.print(line, style=None if number else "dim")
