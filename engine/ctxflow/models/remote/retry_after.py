"""Finds the wait that a provider asks for, in its headers or in its error's words."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

_NUMBER = r"[0-9]{1,9}(?:\.[0-9]+)?"
_AMOUNT = re.compile(rf"({_NUMBER}) ?(ms|milliseconds?|s|m|h)")
_IN_WORDS = re.compile(
    rf"(?:retry_?delay\W+|(?:retry|try again) (?:in|after) )((?:{_AMOUNT.pattern})+)", re.IGNORECASE
)
_SECONDS = {"s": 1.0, "m": 60.0, "h": 3600.0}


def retry_after(headers: Mapping[str, str], text: str) -> float | None:
    """Return the wait in seconds, if one is named. Header names must be in lower case."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(_NUMBER, value := headers.get(name, "").strip()):
            return float(value) * unit
    with suppress(ValueError):
        moment = parsedate_to_datetime(headers.get("retry-after", ""))
        return max(0.0, moment.timestamp() - time.time())
    # Gemini gives both an exact wait and a `retryDelay` that is rounded down.
    waits = [_duration(found[1]) for found in _IN_WORDS.finditer(text)]
    return max(waits or _until_reset(headers), default=None)


def _until_reset(headers: Mapping[str, str]) -> list[float]:
    """Return the wait for each used-up limit, from the headers that OpenAI and Groq send."""
    return [
        _duration(headers.get(f"x-ratelimit-reset-{kind}", ""))
        for kind in ("requests", "tokens")
        if headers.get(f"x-ratelimit-remaining-{kind}") == "0"
    ]


def _duration(text: str) -> float:
    amounts = _AMOUNT.findall(text.lower())
    return sum(float(number) * _SECONDS.get(unit, 0.001) for number, unit in amounts)
