"""Finds the unit in a number format, and describes the units of a table's columns."""

import re
from collections.abc import Iterator, Sequence

from ctxflow_plugins.tables.grid import Grid, address

_PART = re.compile(
    r'\[\$(?P<currency>[^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].|"(?P<quoted>[^"]*)"|\\(?P<escaped>.)'
    r"|(?P<sign>[%$]|[^\x00-\x7f])|.",
    re.DOTALL,
)
# A comma after the last digit divides the shown number, so its unit is not that of the value.
_SCALED = re.compile(r"[0#?],+(?![0#?,])")
_LISTED_CELLS = 50


def unit_in_format(number_format: str) -> str:
    """Return the unit that a format shows, such as `%`, `€` or `kg`. It is empty if it has none."""
    positive = number_format.split(";")[0]
    if _SCALED.search(positive) or not re.search("[0#?]|General", positive):
        return ""
    parts = (found[found.lastgroup] for found in _PART.finditer(positive) if found.lastgroup)
    return _trimmed("".join(parts))


def unit_in_text(shown: str) -> str:
    """Return the unit in a number as a spreadsheet showed it."""
    return _trimmed(re.sub(r"\d[\d\s.,'/]*([Ee][-+]\d+)?", "", shown, count=1))


def _trimmed(unit: str) -> str:
    return unit.strip(" \xa0()-+.,")


def unit_notes(grid: Grid, columns: dict[int, str], row_numbers: Sequence[int]) -> Iterator[str]:
    """Describe the units in these rows. `columns` names each column by its index in the grid."""
    for index, name in columns.items() if grid.units else ():
        units = {n: grid.units[n, index] for n in row_numbers if (n, index) in grid.units}
        if not any(units.values()):
            continue
        if len(distinct := set(units.values())) == 1:
            note = f'The unit of column "{name}" is {min(distinct)}.'
        else:
            label = min(columns)
            cells = [
                f"{address((n - 1, grid.columns[index]))} ({grid.rows[n][label][:30]}) "
                f"{unit or 'none'}"
                for n, unit in list(units.items())[:_LISTED_CELLS]
            ]
            more = f" and {len(units) - len(cells):,} more" if len(units) > len(cells) else ""
            note = f'The units of column "{name}" differ: {", ".join(cells)}{more}.'
        is_percent = any("%" in unit for unit in distinct)
        yield note + (" Percentages are fractions: 0.045 means 4.5%." if is_percent else "")
