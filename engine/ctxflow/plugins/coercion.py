"""Converts a producer's arguments between text and numbers, by the same rules as a tool's."""

import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

_CONFIG = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)
_WHOLE, _NUMBER, _TEXT = (TypeAdapter[Any](kind, config=_CONFIG) for kind in (int, float, str))


def equivalents(value: object) -> Iterator[int | float | str]:
    """Yield the value as a whole number, a number and text, in each case if pydantic allows it."""
    if isinstance(value, bool):  # pydantic would take it for 0 or 1.
        return
    adapters = _WHOLE, _NUMBER, _TEXT
    if isinstance(value, str):
        # Chinese input methods type full-width digits.
        value = "".join(str(unicodedata.decimal(char, char)) for char in value)
        adapters = (_NUMBER, _WHOLE, _TEXT) if "." in value else adapters
    for adapter in adapters:
        with suppress(ValidationError):
            yield adapter.validate_python(value)
