"""Analyses each text once, so that a search need not read the text itself."""

import re
import struct
from dataclasses import dataclass
from datetime import date

from ctxflow.search.periods import periods
from ctxflow.search.terms import UNSPACED, code_of, terms

_LATIN = re.compile("[A-Za-z]")
_OTHER_SCRIPT = re.compile(f"[\u0370-\u1dff{UNSPACED}]")


@dataclass(frozen=True, slots=True)
class Analysis:
    terms: bytes
    """The code of each term, as a little-endian 32-bit number."""
    periods: bytes
    """The first and last day of each period that it mentions, as little-endian 32-bit ordinals."""
    asks: bool
    """Whether the text has a question mark."""
    is_latin: bool


def analyse(text: str, day: date | None) -> Analysis:
    """Analyse a text. `day` is the date of its turn, without which no periods are looked for."""
    found = periods(text, day) if day else []
    days = [each.toordinal() for period in found for each in (period.first, period.last)]
    codes = [code_of(term) for term in terms(text)]
    return Analysis(_packed(codes), _packed(days), "?" in text or "？" in text, is_latin(text))


def is_latin(text: str) -> bool:
    """Return whether a text is mostly in Latin letters.

    One Chinese character says as much as several letters, so a few of them are enough to decide.
    """
    sample = text[:2000]
    return len(_OTHER_SCRIPT.findall(sample)) * 8 <= len(_LATIN.findall(sample))


def _packed(numbers: list[int]) -> bytes:
    return struct.pack(f"<{len(numbers)}I", *numbers)
