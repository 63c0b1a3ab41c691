"""Converts a producer's arguments between text and numbers, by the same rules as a tool's."""

import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from ctxflow.errors import ProducerError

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


def as_type(name: str, value: object, annotation: Any) -> Any:
    """Check a producer's argument against its annotation, and convert it."""
    try:
        return _adapter(annotation).validate_python(value)
    except ValidationError as error:
        problems = (
            f"`{'.'.join(map(str, (name, *each['loc'])))}`: {each['msg']}"
            for each in error.errors()[:10]
        )
        raise ProducerError("; ".join(problems)) from None
    except PydanticUserError:  # The type has a part that pydantic does not know.
        return value


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)


def as_data(returned: object) -> object:
    """Turn dataclasses, pydantic's models, decimals, sets and the like into JSON data."""
    try:
        return to_jsonable_python(returned)
    except (PydanticSerializationError, ValueError):
        return returned
