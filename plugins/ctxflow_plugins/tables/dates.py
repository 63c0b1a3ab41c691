"""Dates that were saved as text, as they all are in a CSV file."""

import datetime
import re

_TIME = r"(?:[ T](\d{1,2}):(\d\d)(?::(\d\d))?)?"
_YEAR_FIRST = re.compile(rf"(\d{{4}})[/年](\d{{1,2}})[/月](\d{{1,2}})日?{_TIME}")
_YEAR_LAST = re.compile(rf"(\d{{1,2}})[/.-](\d{{1,2}})[/.-](\d{{4}}){_TIME}")
# Each with the places of the year, month and day among its groups.
_READINGS = ((_YEAR_FIRST, (0, 1, 2)), (_YEAR_LAST, (2, 1, 0)), (_YEAR_LAST, (2, 0, 1)))


def dates_to_iso(columns: list[str], rows: list[list[str]]) -> list[str]:
    """Rewrite each column that is all dates with only one reading. Returns notes on the rest."""
    notes = []
    for index, name in enumerate(columns):
        filled = [row for row in rows if row[index].strip()]
        if (
            len(filled) > 1
            and filled[-1] is rows[-1]
            and not filled[-1][index].strip()[0].isdigit()
        ):
            filled.pop()  # the row of rules
        readings = {
            reading
            for pattern, order in _READINGS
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
    """All the cells as ISO 8601, or nothing if any of them is not a date of this form."""
    found = []
    for cell in cells:
        match = pattern.fullmatch(cell.strip())
        if match is None:
            return ()
        parts = [int(part or 0) for part in match.groups()]
        try:
            day = datetime.date(*(parts[place] for place in order))
            time = datetime.time(parts[3], parts[4], parts[5])
        except ValueError:
            return ()
        found.append(f"{day}T{time}" if match[4] else str(day))
    return tuple(found)
