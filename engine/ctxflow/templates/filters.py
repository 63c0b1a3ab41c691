"""Jinja's filters, adjusted to treat none as empty and to keep within the size limit."""

import functools
import json
import re
from collections.abc import Callable, Mapping, Sized
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Undefined, pass_environment
from jinja2.environment import Environment
from jinja2.filters import FILTERS as JINJA_FILTERS
from jinja2.filters import make_attrgetter

from ctxflow.data.values import describe
from ctxflow.errors import RenderError
from ctxflow.templates.printing import check_size, printed, to_json

_TEXT_FILTERS = (
    *("capitalize", "center", "e", "escape", "forceescape", "format", "indent", "lower"),
    *("replace", "safe", "string", "striptags", "title", "trim", "truncate", "upper", "urlize"),
    *("wordcount", "wordwrap"),
)
_LIST_FILTERS = (
    *("batch", "count", "first", "groupby", "last", "length", "list", "map", "max", "min"),
    *("random", "reject", "rejectattr", "reverse", "select", "selectattr", "slice", "sort"),
    *("sum", "unique"),
)
_MAPPING_FILTERS = ["dictsort", "items"]
_TAKE_A_WIDTH = {"batch", "center", "expandtabs", "indent", "ljust", "rjust", "slice", "zfill"}
_FORMAT_WIDTH = re.compile(r"(?:%|\{[^{}]*:)[^\s%{}]*?([0-9]{7,})")


def check_growth(name: str, subject: Any, arguments: tuple[Any, ...]) -> None:
    """Refuse a filter or method before it builds something far too large."""
    if name in _TAKE_A_WIDTH:
        width = max((each for each in arguments if isinstance(each, int)), default=0)
        repeats = {"indent": "\n", "expandtabs": "\t"}.get(name)
        check_size(width * (subject.count(repeats) + 1 if repeats else 1))
    elif name == "replace" and len(arguments) > 1:
        check_size(subject.count(str(arguments[0])) * len(str(arguments[1])))
    elif name == "join" and arguments and isinstance(arguments[0], Sized):
        check_size(len(subject) * len(arguments[0]))
    elif name in ("format", "format_map", "%") and isinstance(subject, str):
        check_size(max(map(int, _FORMAT_WIDTH.findall(subject)), default=0))


def _adjusted(name: str, prepare: Callable[[Any], Any]) -> Callable[..., Any]:
    """Wrap a Jinja filter so that it applies `prepare` to its value and respects the size limit."""
    original: Any = JINJA_FILTERS[name]
    # Some filters take Jinja's context or environment before the value.
    at = 1 if hasattr(original, "jinja_pass_arg") else 0

    @functools.wraps(original)
    def adjusted(*args: Any, **kwargs: Any) -> Any:
        subject, rest = prepare(args[at]), args[at + 1 :]
        check_growth(name, subject, (*rest, *kwargs.values()))
        result = original(*args[:at], subject, *rest, **kwargs)
        if isinstance(result, Undefined):
            return None  # Filters such as `first` and `max` are undefined for an empty list.
        return str(result) if isinstance(result, str) and name in _TEXT_FILTERS else result

    return adjusted


def _strict_number(name: str) -> Callable[..., Any]:
    """Wrap `int` or `float` to fail on text such as `1,200`, for which Jinja silently gives 0."""
    original: Any = JINJA_FILTERS[name]

    def convert(value: Any, default: Any = ..., *args: Any, **kwargs: Any) -> Any:
        number = original(value, default, *args, **kwargs)
        if number is ... and printed(value).strip():
            raise RenderError(
                f"{describe(value)} is not a number; clean it with `replace`, or write `{name}(0)`"
            )
        return original(0) if number is ... else number

    return convert


def _default(value: Any, default_value: Any = "", boolean: bool = False) -> Any:
    missing = value is None or isinstance(value, Undefined)
    return default_value if missing or (boolean and not value) else value


@pass_environment
def _join(environment: Environment, value: Any, d: str = "", attribute: str | None = None) -> str:
    pieces, size = [], 0
    for item in map(make_attrgetter(environment, attribute), value or ()):
        pieces.append(printed(item))
        size += len(pieces[-1]) + len(d)
        check_size(size)
    return d.join(pieces)


def _from_json(value: Any) -> Any:
    try:
        return None if value is None else json.loads(value)
    except ValueError as error:
        raise RenderError(f"`fromjson` was given text that is not JSON ({error})") from None


def _url_encode(value: Any) -> str:
    """Encode a value for a URL. Unlike Jinja, escape `/` too, so that it stays one path segment."""
    return urlencode(value) if isinstance(value, Mapping) else quote(printed(value), safe="")


FILTERS: dict[str, Any] = {
    **{name: JINJA_FILTERS[name] for name in ("abs", "filesizeformat", "round")},
    **{name: _strict_number(name) for name in ("float", "int")},
    **{name: _adjusted(name, printed) for name in _TEXT_FILTERS},
    **{name: _adjusted(name, lambda value: _default(value, [])) for name in _LIST_FILTERS},
    **{name: _adjusted(name, lambda value: _default(value, {})) for name in _MAPPING_FILTERS},
    "d": _default,
    "default": _default,
    "fromjson": _from_json,
    "join": _join,
    "tojson": to_json,
    "urlencode": _url_encode,
}
