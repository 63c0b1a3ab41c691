"""Checks a person's answer to a question, and converts it to the type that the question wants."""

import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from jsonschema.protocols import Validator

from ctxflow.data.values import NotDataError, describe, freeze, json_type
from ctxflow.language.input_types import convert_input
from ctxflow.replies.json_data import schema_errors
from ctxflow.templates.printing import printed

_PARSED_TYPES = ("integer", "number", "boolean", "array", "object")
_SHOWN_PROBLEMS = 5
_YES_OR_NO = {
    **dict.fromkeys(("y", "是", "是的", "好", "同意"), True),
    **dict.fromkeys(("n", "否", "不", "不是", "不同意"), False),
}


def read_answer(given: object, schema: Validator | None, default: Any = None) -> Any:
    """Return the value of an answer. An empty one stands for the `default`, if there is one.

    Raises ValueError with the rest of a sentence that begins "the answer".
    """
    try:
        value = freeze(given)
    except NotDataError as error:
        raise ValueError(f"is not JSON data: {error}") from None
    if value is None or (isinstance(value, str) and not value.strip()):
        if default is not None:
            return read_answer(default, schema)
        if schema is None or schema_errors("", schema):
            raise ValueError("is empty")
        return ""
    if schema is None:
        if not isinstance(value, str):
            raise ValueError(f"must be text, not {describe(value)}")
        return value
    readings = [value, *(_readings(value, schema) if isinstance(value, str) else ())]
    for reading in readings:
        if not schema_errors(reading, schema):
            return reading
    # The problems are those of the reading that has the right type, such as 7 and not "7".
    wanted = str(_keyword(schema, "type")).replace("number", "number integer")
    closest = next((each for each in readings if json_type(each) in wanted), value)
    problems = schema_errors(closest, schema)[:_SHOWN_PROBLEMS]
    raise ValueError(f"does not fit: {'; '.join(each.removeprefix('at $: ') for each in problems)}")


def _readings(text: str, schema: Validator) -> Iterator[Any]:
    """Yield what typed text may stand for, since a terminal gives nothing else."""
    yield text.strip()
    yield from (each for each in _keyword(schema, "enum") or () if _folded(each) == _folded(text))
    if _folded(text) in _YES_OR_NO:
        yield _YES_OR_NO[_folded(text)]
    for wanted in _PARSED_TYPES:
        with suppress(ValueError):
            yield convert_input(text, wanted, Path())


def _keyword(schema: Validator, name: str) -> Any:
    return schema.schema.get(name) if isinstance(schema.schema, dict) else None


def _folded(value: Any) -> str:
    return unicodedata.normalize("NFKC", printed(value)).strip().casefold()
