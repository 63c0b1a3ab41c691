"""The values that pass between nodes: JSON data, or text with fields. All are immutable."""

import datetime
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import PurePath
from typing import Any, NoReturn, Self

from ctxflow.data import limits
from ctxflow.errors import CtxflowError


class NotDataError(CtxflowError):
    """A Python object has no JSON form."""


def _refuse_change(*_args: object, **_kwargs: object) -> NoReturn:
    raise TypeError("this value is shared between steps and cannot be changed; copy it first")


class FrozenList(list[Any]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse_change
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse_change

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class FrozenDict(dict[str, Any]):
    __setitem__ = __delitem__ = __ior__ = _refuse_change
    clear = pop = popitem = setdefault = update = _refuse_change

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


@dataclass(frozen=True, slots=True)
class Part:
    """A piece of a `Text` that a token budget keeps or drops whole, along with its `items`.

    The part with the lowest `priority` is dropped first, and among equals the last one. A priority
    of None marks a part, such as a header, that is kept as long as any other is. If no part fits, a
    `divisible` one is truncated.
    """

    text: str
    items: Sequence[Any] = ()
    priority: int | None = 0
    divisible: bool = False


@dataclass(frozen=True, slots=True)
class Layout:
    """The parts that a `Text` was joined from, and the name of the field that lists their items."""

    field: str
    parts: tuple[Part, ...]
    separator: str


class Text(str):
    """Text with fields attached: `Text("a,b", rows=[...])` prints as text and has `.rows`.

    `fields` holds them all, including any that share a name with a method of `str`.
    """

    fields: Mapping[str, Any]

    def __new__(cls, text: str = "", /, **fields: object) -> Self:
        self = super().__new__(cls, text)
        self.__dict__["fields"] = freeze(fields)
        return self

    @classmethod
    def from_parts(
        cls, field: str, parts: Iterable[Part], separator: str = "\n", /, **fields: object
    ) -> Self:
        """Join the parts' texts, and collect their items in the list field named `field`."""
        kept = tuple(Part(p.text, freeze(p.items), p.priority, p.divisible) for p in parts)
        items = FrozenList([item for part in kept for item in part.items])
        self = cls(separator.join(part.text for part in kept), **{**fields, field: items})
        self.__dict__["_layout"] = Layout(field, kept, separator)
        return self

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["fields"][name]
        except KeyError:
            raise AttributeError(f"this text has no field {name!r}") from None

    __setattr__ = __delattr__ = _refuse_change


def layout_of(value: object) -> Layout | None:
    """Return the layout of a text that was made by `Text.from_parts`, or else None."""
    return vars(value).get("_layout") if isinstance(value, Text) else None


def with_parts(text: Text, parts: Iterable[Part]) -> Text:
    """Rebuild a text from other parts, keeping its separator and its other fields."""
    layout = layout_of(text)
    assert layout is not None
    return Text.from_parts(layout.field, parts, layout.separator, **text.fields)


_SCALARS = frozenset({str, int, float, bool, type(None)})
_ALREADY_FROZEN = frozenset({str, int, bool, type(None), FrozenList, FrozenDict})


def freeze(value: object, depth: int = 0) -> Any:
    """Return an immutable copy. Tuples become lists, and dates and paths become text."""
    if type(value) in _ALREADY_FROZEN or isinstance(value, Text):
        return value
    if depth > limits.NESTING:
        raise NotDataError(f"it is nested over {limits.NESTING} levels deep, or contains itself")
    if isinstance(value, Mapping):
        return FrozenDict({_key(key): freeze(item, depth + 1) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return FrozenList([freeze(item, depth + 1) for item in value])
    return _scalar(value)


def _scalar(value: object) -> object:
    if isinstance(value, float):
        if not math.isfinite(value):
            raise NotDataError(f"JSON has no number {value}")
        return float(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, PurePath):
        return str(value)
    raise NotDataError(f"JSON has no form for a Python `{type(value).__name__}`")


def _key(key: object) -> str:
    plain = _scalar(key)
    return plain if isinstance(plain, str) else json.dumps(key)


def thaw(value: Any) -> Any:
    """Return a mutable copy, made of ordinary lists and dicts."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, dict):
        return {key: thaw(item) for key, item in value.items()}
    if isinstance(value, list):
        return [thaw(item) for item in value]
    return value


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """Return a frozen copy with `change` applied to each scalar, including keys and fields."""
    if isinstance(value, Text):
        changed = type(value)(change(str(value)), **map_leaves(value.fields, change))
        if (layout := layout_of(value)) and layout.field in changed.fields:
            items = iter(changed.fields[layout.field])
            parts = (
                replace(part, text=change(part.text), items=list(islice(items, len(part.items))))
                for part in layout.parts
            )
            rejoined = Text.from_parts(layout.field, parts, layout.separator, **changed.fields)
            return rejoined if rejoined == changed else changed
        return changed
    if isinstance(value, dict):
        return FrozenDict({change(key): map_leaves(item, change) for key, item in value.items()})
    if isinstance(value, list):
        return FrozenList([map_leaves(item, change) for item in value])
    return change(value)


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)


def pack(value: Any) -> Any:
    """Convert a value to plain JSON data, from which `unpack` restores it with its fields."""
    if layout := layout_of(value):
        return {
            "field": layout.field,
            "parts": [[p.text, len(p.items), p.priority, p.divisible] for p in layout.parts],
            "separator": layout.separator,
            "fields": pack(value.fields),
        }
    if isinstance(value, Text):
        return {"text": str(value), "fields": pack(value.fields)}
    if isinstance(value, dict):
        return {"mapping": {key: pack(item) for key, item in value.items()}}
    if isinstance(value, list):
        return [pack(item) for item in value]
    return value


def unpack(data: Any) -> Any:
    if isinstance(data, list):
        return FrozenList([unpack(item) for item in data])
    if not isinstance(data, dict):
        return data
    if "mapping" in data:
        return FrozenDict({key: unpack(item) for key, item in data["mapping"].items()})
    fields = unpack(data["fields"])
    if "parts" not in data:
        return Text(data["text"], **fields)
    items = iter(fields[data["field"]])
    parts = (Part(text, list(islice(items, count)), *rest) for text, count, *rest in data["parts"])
    return Text.from_parts(data["field"], parts, data["separator"], **fields)


def json_type(value: object) -> str:
    """Return JSON Schema's name for a value's type."""
    if found := _JSON_TYPES.get(type(value)):
        return found
    return next((name for kind, name in _JSON_TYPES.items() if isinstance(value, kind)), "null")


_JSON_TYPES: dict[type, str] = {
    bool: "boolean",
    int: "integer",
    float: "number",
    **dict.fromkeys((str, Text), "string"),
    **dict.fromkeys((list, FrozenList), "array"),
    **dict.fromkeys((dict, FrozenDict), "object"),
}
TYPE_WORDS = {
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "string": "text",
    "array": "a list",
    "object": "a mapping",
    "null": "nothing",
}


def describe(value: object) -> str:
    """Describe a value in a few words, for an error message.

    Long text is not quoted, because truncating it could split a secret, which could then no longer
    be recognised and masked.
    """
    if isinstance(value, str):
        return f"the text {json.dumps(value, ensure_ascii=False)}" if len(value) <= 60 else "text"
    if isinstance(value, int | float):
        return json.dumps(value)
    return TYPE_WORDS[json_type(value)]
