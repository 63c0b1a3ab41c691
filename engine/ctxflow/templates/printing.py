"""Converts values to the text that templates print."""

import datetime
import json
from collections.abc import Iterator, Mapping, MappingView
from typing import Any

from jinja2 import Undefined

from ctxflow.data import limits
from ctxflow.errors import RenderError


def check_size(size: int) -> None:
    if size > limits.RENDERED_CHARACTERS:
        raise RenderError(
            f"the result would be over the limit of {limits.RENDERED_CHARACTERS:,} characters; "
            "give the template less to print"
        )


def materialize(value: Any) -> Any:
    """Return an expression's result with Jinja's lazy sequences turned into lists."""
    remaining = limits.RENDERED_CHARACTERS

    def visit(item: Any) -> Any:
        nonlocal remaining
        # The size is checked at each item, because a list can hold one large value many times.
        remaining -= len(item) + 1 if isinstance(item, str) else 1
        check_size(limits.RENDERED_CHARACTERS - remaining)
        if isinstance(item, Undefined):
            item._fail_with_undefined_error()
        if type(item) is dict:
            return {key: visit(inner) for key, inner in item.items()}
        if type(item) is list or isinstance(item, tuple | range | Iterator | MappingView):
            return [visit(inner) for inner in item]  # type: ignore[union-attr]
        return item

    return value if isinstance(value, str) else visit(value)


def to_json(value: Any, indent: int | None = None) -> str:
    encoder = json.JSONEncoder(ensure_ascii=False, indent=indent, default=printed)
    pieces, size = [], 0
    for piece in encoder.iterencode(materialize(value)):
        size += len(piece)
        check_size(size)
        pieces.append(piece)
    return "".join(pieces)


def printed(value: Any) -> str:
    """Return a value as text. None is empty, lists and mappings are JSON, times are ISO 8601."""
    value = materialize(value)
    if value is None:
        return ""
    if isinstance(value, list | Mapping):
        return to_json(value)
    if isinstance(value, datetime.datetime):
        return value.isoformat(timespec="seconds")
    if isinstance(value, str | int | float | datetime.date | datetime.time | datetime.timedelta):
        return str(value)
    if callable(value):
        raise RenderError("this is a function; add () to call it")
    raise RenderError(f"a `{type(value).__name__}` cannot be printed")
