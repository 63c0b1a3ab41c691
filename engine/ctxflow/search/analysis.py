"""What is worked out once for each text, so that a search need not read it."""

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
    """Little-endian 32-bit codes."""
    periods: bytes
    """The first and last day of each, as little-endian 32-bit ordinals."""
    asks: bool
    is_latin: bool


def analyse(text: str, day: date | None) -> Analysis:
    """`day` is when it was said, if it was."""
    found = periods(text, day) if day else []
    days = [each.toordinal() for period in found for each in (period.first, period.last)]
    codes = [code_of(term) for term in terms(text)]
    return Analysis(_packed(codes), _packed(days), "?" in text or "？" in text, is_latin(text))


def is_latin(text: str) -> bool:
    """One Chinese character says as much as several letters, so a few of them decide it."""
    sample = text[:2000]
    return len(_OTHER_SCRIPT.findall(sample)) * 8 <= len(_LATIN.findall(sample))


def _packed(numbers: list[int]) -> bytes:
    return struct.pack(f"<{len(numbers)}I", *numbers)
