"""Defines a sheet as rows of text, and the limits on its size."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Protocol

import ctxflow

MAX_FILE_BYTES = 64 * 1024 * 1024
MAX_UNPACKED_BYTES = 256 * 1024 * 1024
MAX_CELLS = 5_000_000
MAX_CHARACTERS = 128 * 1024 * 1024

Cell = tuple[int, int]
"""A row and a column, counted from 0."""


@dataclass
class Grid:
    rows: dict[int, list[str]]
    """The non-empty rows, all of one length, by the number that a spreadsheet shows."""
    repeats: set[Cell] = field(default_factory=set)
    """Cells that only repeat the merged cell to their left, as (row number, index in the row)."""
    notes: list[str] = field(default_factory=list)
    """Facts about the sheet, for the producer's `notes` field."""
    omissions: list[str] = field(default_factory=list)
    """Notes on what was left out, which are also reported as notices."""
    columns: list[int] = field(default_factory=list)
    """For a workbook, the sheet's column at each index of a row."""
    units: dict[Cell, str] = field(default_factory=dict)
    """The unit of each number, keyed like `repeats`. It is empty if no cell shows a unit."""
    links: list[dict[str, str]] = field(default_factory=list)
    """The `cell`, `text` and `url` of each link."""


@dataclass
class Details:
    """What python-calamine does not report about a sheet."""

    errors: dict[Cell, str] = field(default_factory=dict)
    unsaved_formulas: dict[Cell, str] = field(default_factory=dict)
    digits: dict[Cell, int] = field(default_factory=dict)
    """The displayed length of each number that is padded with zeros."""
    units: dict[Cell, str] = field(default_factory=dict)
    links: dict[Cell, str] = field(default_factory=dict)
    merges: list[tuple[Cell, Cell]] = field(default_factory=list)


class Scan(Protocol):
    """Inspects a workbook before python-calamine, which allocates a sheet's whole range."""

    def details(self, name: str) -> Details:
        """Return a sheet's details, and refuse a sheet that is over the limits."""

    def is_empty(self, name: str) -> bool: ...


class PasswordProtected(ctxflow.ProducerError):
    def __init__(self) -> None:
        super().__init__("the workbook is protected by a password; save a copy without one")


def check_cells(rows: int, columns: int) -> None:
    if rows * columns > MAX_CELLS:
        raise ctxflow.ProducerError(
            f"the sheet spans at least {rows:,} rows by {columns:,} columns, over the limit of "
            f"{MAX_CELLS:,} cells; delete stray cells far from the table, or split it"
        )


def check_characters(count: int) -> None:
    if count > MAX_CHARACTERS:
        raise ctxflow.ProducerError(f"the sheet holds over {MAX_CHARACTERS:,} characters; split it")


def padded_digits(number_format: str) -> int:
    """Return the length to which a format pads numbers: 3 for `000`, or 0 if it does not pad."""
    first = number_format.split(";")[0].removesuffix("_ ")
    return len(first) if len(first) > 1 and set(first) == {"0"} else 0


def address(cell: Cell) -> str:
    """Return a cell's address, such as `B3`."""
    row, column = cell
    letters = ""
    while column >= 0:
        letters = chr(ord("A") + column % 26) + letters
        column = column // 26 - 1
    return f"{letters}{row + 1}"


def abridged_list(items: Iterable[str]) -> str:
    """Join the first eight items with commas, and count the rest."""
    listed = list(items)
    return ", ".join(listed[:8]) + (f" and {len(listed) - 8:,} more" if len(listed) > 8 else "")
