"""Durations as flows write them: `200ms`, `1.5s`, `10m`, `2h`, `7d`, or a number of seconds."""

import re

_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_DURATION = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?) ?(ms|s|m|h|d)")


def parse_duration(written: object) -> float:
    """Return a duration in seconds. Raises ValueError for anything that is not a duration."""
    if isinstance(written, str) and (match := _DURATION.fullmatch(written.strip())):
        return float(match[1]) * _SECONDS_PER_UNIT[match[2]]
    if isinstance(written, int | float) and not isinstance(written, bool) and 0 <= written <= 1e9:
        return float(written)
    raise ValueError("not a duration")


def format_duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600)):
        if seconds >= 2 * size:
            return f"{seconds / size:.3g}{unit}"
    if seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    return f"{seconds:.3g}s" if seconds < 120 else f"{seconds / 60:.3g}m"
