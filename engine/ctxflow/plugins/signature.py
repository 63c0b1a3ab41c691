"""Reads a plugin's signature, against which its `with` is checked and converted."""

import collections.abc
import inspect
import types
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

from ctxflow.data.durations import parse_duration
from ctxflow.data.values import TYPE_WORDS, describe, json_type, thaw
from ctxflow.errors import ProducerError
from ctxflow.plugins.call import source_path
from ctxflow.plugins.context import RunContext

_KINDS: tuple[tuple[type, str], ...] = (
    (bool, "boolean"),
    (int, "integer"),
    (float, "number"),
    (str, "string"),
    (PurePath, "path"),
    (timedelta, "duration"),
    (collections.abc.Mapping, "object"),
    (collections.abc.Sequence, "array"),
    (type(None), "null"),
)
_KIND_WORDS = {**TYPE_WORDS, "path": "a path", "duration": "a duration such as 30s"}


@dataclass(frozen=True)
class Verbatim:
    """Marks an argument that is never a template: `query: Annotated[str, Verbatim("...")]`.

    `advice` tells a flow's author, who has put `{{ }}` in it, what to do instead.
    """

    advice: str = "pass the value in another argument"


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    required: bool
    default: Any
    kinds: tuple[str, ...] = ()
    """The accepted types. This is empty if the annotation is missing or cannot be checked."""
    choices: tuple[Any, ...] = ()
    verbatim: str | None = None
    """The `Verbatim` advice, if the argument must not be a template."""
    minimum: float | None = None
    rich_type: Any = None
    """The annotation, if it holds a type that JSON lacks, such as a dataclass or a date."""

    @property
    def wanted(self) -> str:
        """The accepted values, in words for an error message."""
        words = [f"`{choice}`" for choice in self.choices]
        words += [_KIND_WORDS[kind] for kind in self.kinds if kind != "null"]
        bound = "" if self.minimum is None else f" of at least {self.minimum}"
        return (" or ".join(words) or "anything") + bound

    def accepts(self, value: Any) -> bool:
        kind = json_type(value)
        if self.minimum is not None and kind in ("integer", "number") and value < self.minimum:
            return False
        if not (self.kinds or self.choices) or kind in self.kinds or value in self.choices:
            return True
        if "duration" in self.kinds:
            with suppress(ValueError):
                return parse_duration(value) >= 0
        return {"integer": "number", "string": "path"}.get(kind) in self.kinds

    def convert(self, value: Any) -> Any:
        """Convert a template's value to the argument. Text and numbers are interchangeable."""
        if self.rich_type is not None:
            from ctxflow.plugins.coercion import as_type

            return as_type(self.name, thaw(value), self.rich_type)
        if json_type(value) in self.kinds and self.minimum is None and "path" not in self.kinds:
            return thaw(value)
        if value is None and "path" not in self.kinds:
            return None
        if not self.accepts(value):
            value = self._coerce(value)
        if isinstance(value, str) and "path" in self.kinds:
            if not value:
                raise ProducerError(f"`{self.name}` must be a path, but it is empty")
            return source_path(str(value))
        if "duration" in self.kinds and json_type(value) not in self.kinds:
            return timedelta(seconds=parse_duration(value))
        return thaw(value)

    def _coerce(self, value: Any) -> Any:
        from ctxflow.plugins.coercion import equivalents  # pydantic is slow to import.

        for candidate in equivalents(value):
            if self.accepts(candidate):
                return candidate
        fix = "; add a `when` that skips the slot if there is none" if value is None else ""
        raise ProducerError(f"`{self.name}` must be {self.wanted}, not {describe(value)}{fix}")


@dataclass(frozen=True, slots=True)
class Signature:
    parameters: Mapping[str, Parameter]
    context_name: str | None
    """The name of the parameter that receives the `RunContext`, if there is one."""
    has_kwargs: bool
    """Whether the function has `**kwargs`."""

    def bind(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return the keyword arguments for a call. An absent value leaves a parameter's default."""
        bound = {}
        for name, value in arguments.items():
            parameter = self.parameters.get(name)
            if parameter is None:
                bound[name] = thaw(value)
            elif value is None and "null" in parameter.kinds:
                bound[name] = None
            elif (
                value is not None
                or parameter.required
                or not (parameter.kinds or parameter.rich_type)
            ):
                bound[name] = parameter.convert(value)
        return bound


def read_signature(function: Callable[..., Any]) -> Signature:
    parameters, context_name, has_kwargs = {}, None, False
    for name, found in inspect.signature(function).parameters.items():
        if found.kind is found.POSITIONAL_ONLY:
            raise TypeError(f"a plugin's arguments are given by name; `{name}` is positional-only")
        annotation = annotation_of(function, found)
        if found.kind in (found.VAR_KEYWORD, found.VAR_POSITIONAL):
            has_kwargs |= found.kind is found.VAR_KEYWORD
        elif RunContext in _union_members(annotation):
            context_name = name
        else:
            parameters[name] = _parameter(found, annotation)
    return Signature(parameters, context_name, has_kwargs)


def annotation_of(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """Resolve one parameter's annotation.

    Each is resolved separately, so that a name which is imported only for type checkers does not
    break the others.
    """
    annotation = parameter.annotation
    if not isinstance(annotation, str):
        return annotation
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    try:
        return typing.get_type_hints(holder, namespace, include_extras=True)["it"]
    except Exception:
        return {"RunContext": RunContext, "Path": Path}.get(annotation.split(".")[-1], Any)


def _union_members(annotation: Any) -> list[Any]:
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return _union_members(args[0])
    if origin in (typing.Union, types.UnionType):
        return [each for arg in args for each in _union_members(arg)]
    return [type(None) if annotation is None else annotation]


def _is_rich(annotation: Any) -> bool:
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is not None:
        return any(map(_is_rich, args[:1] if origin is typing.Annotated else args))
    return isinstance(annotation, type) and (
        issubclass(annotation, date | time | Decimal | UUID | Enum)
        or is_dataclass(annotation)
        or hasattr(annotation, "model_validate")
    )


def _parameter(found: inspect.Parameter, annotation: Any) -> Parameter:
    kinds: list[str] = []
    choices: list[Any] = []
    for each in _union_members(annotation):
        base = typing.get_origin(each) or each
        if base is typing.Literal:
            choices += typing.get_args(each)
        elif kind := next(
            (k for t, k in _KINDS if isinstance(base, type) and issubclass(base, t)), ""
        ):
            kinds.append(kind)
        else:
            kinds, choices = [], []
            break
    metadata = getattr(annotation, "__metadata__", ())
    marks = [mark for mark in metadata if isinstance(mark, Verbatim)]
    required = found.default is found.empty
    if kinds and found.default is None:
        kinds.append("null")
    return Parameter(
        name=found.name,
        required=required,
        default=None if required else found.default,
        kinds=tuple(dict.fromkeys(kinds)),
        choices=tuple(choices),
        verbatim=marks[0].advice if marks else None,
        minimum=next((mark.ge for mark in metadata if hasattr(mark, "ge")), None),
        rich_type=annotation if _is_rich(annotation) else None,
    )
