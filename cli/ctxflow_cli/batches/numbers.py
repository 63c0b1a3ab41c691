"""Reads a table's numbers with one decimal mark for each column, as people write them."""

import pickle
import re
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal

import ctxflow
from ctxflow_cli.batches.rows import Row

_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽元円]|USD|EUR|GBP|CNY|RMB|JPY|CHF)"
_WRITTEN = re.compile(
    rf"(?P<minus>[-−(])?\+? ?(?P<before>{_CURRENCY})? ?(?P<late_minus>-)?"
    rf"(?P<digits>[0-9.,][0-9.,' ’]{{0,40}}?) ?(?P<after>{_CURRENCY})?(?P<close>\))?"
)
_GROUPED = r"(?:[1-9]\d{0,2}(?:G\d{3})+|[1-9]\d?(?:G\d\d)+G\d{3}|\d*)(?:D\d+)?"
# For each decimal mark, the digits that are valid with it. The second form is India's grouping.
_VALID = {
    mark: re.compile(_GROUPED.replace("G", f"[{other}' ’]").replace("D", f"[{mark}]"))
    for mark, other in (".,", ",.")
}


@dataclass
class _Column:
    is_integer: bool
    marks: set[str] = field(default_factory=set)
    """The decimal marks that some value in the column can only be read with."""
    currencies: set[str] = field(default_factory=set)
    has_warned: bool = False


def with_numbers(rows: Iterable[Row], types: Mapping[str, str]) -> Iterator[Row]:
    """Fill in each row's `numbers`. `types` has the type of each of the flow's inputs.

    The last row can decide how the first is read, so the rows wait in a temporary file.
    """
    columns = {n: _Column(t == "integer") for n, t in types.items() if t in ("integer", "number")}
    if not columns:
        yield from rows
        return
    with tempfile.TemporaryFile() as spool:
        count = 0
        for row in rows:
            count += 1
            pickle.dump(row, spool)
            for name in columns.keys() & row.values.keys() if row.is_text else ():
                _observe(columns[name], row.values[name])
        in_file = set[str]().union(*(column.marks for column in columns.values()))
        for name, column in columns.items():
            column.marks = column.marks or in_file
            if len(column.currencies) > 1:
                signs = " and ".join(sorted(column.currencies))
                ctxflow.warn(f"column `{name}` mixes {signs}; the flow gets only the amounts")
        spool.seek(0)
        for _ in range(count):
            yield _converted(pickle.load(spool), columns)


def _observe(column: _Column, text: str) -> None:
    readings, currency = _readings(text, column.is_integer)
    if len(readings) == 1:
        column.marks.update(readings)
    if currency:
        column.currencies.add(currency)


def _converted(row: Row, columns: Mapping[str, _Column]) -> Row:
    numbers = {}
    for name in sorted(columns.keys() & row.values.keys()) if row.is_text else ():
        column, text = columns[name], row.values[name]
        readings, _ = _readings(text, column.is_integer)
        is_plain = re.fullmatch(r"\s*[-+]?\d*\.?\d+\s*", text)
        # A workbook's own numbers always have a decimal point, whatever its text cells have.
        mark = "," if column.marks == {","} and not (is_plain and row.is_workbook) else "."
        # A value that looks plain gets a notice even if a decimal comma elsewhere has decided it.
        is_decided = len(column.marks) == 1 and not (is_plain and mark == ",")
        if len(set(readings.values())) > 1 and not is_decided and not row.is_workbook:
            doubt = f"`{name}` is {text}, which could be {readings['.']} or {readings[',']}"
            if not is_plain:
                return replace(row, problem=f"{doubt}; write it with no thousands separator")
            if not column.has_warned:
                column.has_warned = True
                ctxflow.warn(f"in row {row.number}, {doubt}; taking `{mark}` as the decimal mark")
        if mark in readings and not (is_plain and Decimal(text.strip()) == readings[mark]):
            numbers[name] = f"{readings[mark]:f}"
    return replace(row, numbers=numbers)


def _readings(text: str, is_integer: bool) -> tuple[dict[str, Decimal], str | None]:
    """Return the value of a cell under each decimal mark that fits it, and its currency."""
    found = _WRITTEN.fullmatch(unicodedata.normalize("NFKC", text).strip())
    if not found or (found["minus"] == "(") != bool(found["close"]):
        return {}, None
    readings, digits = {}, found["digits"]
    for mark, valid in _VALID.items():
        if valid.fullmatch(digits):
            plain = re.sub(rf"[^0-9{mark}]", "", digits).replace(",", ".")
            value = Decimal(f"-{plain}" if found["minus"] or found["late_minus"] else plain)
            if not is_integer or value == value.to_integral_value():
                readings[mark] = value
    return readings, found["before"] or found["after"]
