"""Converts dates that were saved as text, as all are in a CSV file, to ISO 8601."""

import datetime
import re

_TIME = r"(?:[ T](\d{1,2}):(\d\d)(?::(\d\d))?)?"
_YEAR_FIRST = re.compile(rf"(\d{{4}})[/年](\d{{1,2}})[/月](\d{{1,2}})日?{_TIME}")
_YEAR_LAST = re.compile(rf"(\d{{1,2}})[/.-](\d{{1,2}})[/.-](\d{{4}}){_TIME}")
# Each format is a pattern, and the indexes of the year, month and day among its groups.
_FORMATS = ((_YEAR_FIRST, (0, 1, 2)), (_YEAR_LAST, (2, 1, 0)), (_YEAR_LAST, (2, 0, 1)))


def dates_to_iso(columns: list[str], rows: list[list[str]]) -> list[str]:
    """Convert each column of unambiguous dates in place. Return notes on the ambiguous ones."""
    notes = []
    for index, name in enumerate(columns):
        filled = [row for row in rows if row[index].strip()]
        if (
            len(filled) > 1
            and filled[-1] is rows[-1]
            and not filled[-1][index].strip()[0].isdigit()
        ):
            filled.pop()  # The last row describes the column, and is not a date.
        readings = {
            reading
            for pattern, order in _FORMATS
            if (reading := _read([row[index] for row in filled], pattern, order))
        }
        if len(readings) > 1:
            notes.append(
                f'Dates in "{name}" are as typed: either the day or the month may be first.'
            )
        elif readings:
            for row, text in zip(filled, readings.pop(), strict=True):
                row[index] = text
    return notes


def _read(cells: list[str], pattern: re.Pattern[str], order: tuple[int, ...]) -> tuple[str, ...]:
    """Return all the cells as ISO 8601, or nothing if any is not a date in this format."""
    found = []
    for cell in cells:
        match = pattern.fullmatch(cell.strip())
        if match is None:
            return ()
        parts = [int(part or 0) for part in match.groups()]
        try:
            day = datetime.date(*(parts[index] for index in order))
            time = datetime.time(parts[3], parts[4], parts[5])
        except ValueError:
            return ()
        found.append(f"{day}T{time}" if match[4] else str(day))
    return tuple(found)
