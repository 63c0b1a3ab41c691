"""The `@ctxflow.producer` decorator."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

from ctxflow.plugins.declared import Plugin

F = TypeVar("F", bound=Callable[..., Any])
Ahead = bool | Callable[..., Any]


class Producer(Plugin):
    kind = "producer"

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None,
        ahead: Ahead = False,
        lazy: bool = False,
    ) -> None:
        super().__init__(function, name)
        self.ahead = ahead
        self.lazy = lazy


@overload
def producer(function: F, /) -> F: ...
@overload
def producer(
    *, name: str | None = None, ahead: Ahead = False, lazy: bool = False
) -> Callable[[F], F]: ...
def producer(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    ahead: Ahead = False,
    lazy: bool = False,
) -> F | Callable[[F], F]:
    """Make a function, sync or async, usable as `use: NAME`. It stays an ordinary function.

    `ahead=True` is for one that keeps its own work in the store: it is also run after each turn,
    if its arguments do not depend on the next question. A function given as `ahead` is run then
    in its place, with those of its arguments that the function names and that are known.

    `lazy` is the default of its slots' `lazy`.
    """

    def declare(function: F) -> F:
        Producer(function, name, ahead, lazy).declare()
        return function

    return declare if function is None else declare(function)
