"""The `@ctxflow.producer` decorator."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any, TypeVar, overload

from ctxflow.plugins.code_digest import digest_code
from ctxflow.plugins.signature import Signature, read_signature

F = TypeVar("F", bound=Callable[..., Any])
Ahead = bool | Callable[..., Any]

_MARK = "__ctxflow_producer__"
_in_plugin_import: ContextVar[bool] = ContextVar("ctxflow_plugin_import", default=False)

program_producers: dict[str, "Producer"] = {}
"""Those that the running program declared itself, which all its flows may use."""


class Producer:
    def __init__(self, function: Callable[..., Any], name: str, ahead: Ahead = False) -> None:
        self.function = function
        self.name = name
        self.ahead = ahead
        self.is_async = inspect.iscoroutinefunction(function)

    @cached_property
    def signature(self) -> Signature:
        # Not read at decoration: annotations may name things defined further down the file.
        return read_signature(self.function)

    @cached_property
    def code_digest(self) -> str:
        return digest_code(self.function)

    @property
    def filename(self) -> str:
        code = getattr(inspect.unwrap(self.function), "__code__", None)
        return code.co_filename if code else ""


@overload
def producer(function: F, /) -> F: ...
@overload
def producer(*, name: str | None = None, ahead: Ahead = False) -> Callable[[F], F]: ...
def producer(
    function: F | None = None, /, *, name: str | None = None, ahead: Ahead = False
) -> F | Callable[[F], F]:
    """Make a function, sync or async, usable as `use: NAME`. It stays an ordinary function.

    `ahead=True` is for one that keeps its own work in the store: it is also run after each turn,
    if its arguments do not depend on the next question. A function given as `ahead` is run then
    in its place, with those of its arguments that the function names and that are known.
    """

    def declare(function: F) -> F:
        if not callable(function) or not hasattr(function, "__name__"):
            raise TypeError('put @ctxflow.producer on a function; to rename it, use name="..."')
        declared = Producer(function, name or function.__name__, ahead)
        setattr(function, _MARK, declared)
        if not _in_plugin_import.get():
            program_producers[declared.name] = declared
        return function

    return declare if function is None else declare(function)


def producer_of(candidate: object) -> Producer | None:
    found = inspect.getattr_static(candidate, _MARK, None)
    if not isinstance(found, Producer):
        return None
    # A decorator above @producer copies the mark to its wrapper, which is what must be called.
    return found if found.function is candidate else Producer(candidate, found.name, found.ahead)  # type: ignore[arg-type]


@contextmanager
def importing_plugin() -> Iterator[None]:
    """Keep what a plugin declares out of other flows' reach."""
    token = _in_plugin_import.set(True)
    try:
        yield
    finally:
        _in_plugin_import.reset(token)
