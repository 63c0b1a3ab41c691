"""Converts a producer's arguments between text and numbers, by the same rules as a tool's."""

import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

_CONFIG = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)
_ADAPTERS: list[TypeAdapter[Any]] = [
    TypeAdapter(kind, config=_CONFIG) for kind in (int, float, str)
]


def equivalents(value: object) -> Iterator[int | float | str]:
    """Yield the value as a whole number, a number and text, in each case if pydantic allows it."""
    if isinstance(value, bool):  # pydantic would take it for 0 or 1.
        return
    # Chinese input methods type full-width digits.
    plain = unicodedata.normalize("NFKC", value) if isinstance(value, str) else value
    for adapter in _ADAPTERS:
        with suppress(ValidationError):
            yield adapter.validate_python(plain)
