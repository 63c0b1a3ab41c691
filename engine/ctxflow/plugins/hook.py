"""The `@ctxflow.hook` decorator."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar, get_args

from ctxflow.plugins.declared import Plugin

F = TypeVar("F", bound=Callable[..., Any])
HookPoint = Literal["before_run", "after_tool", "after_run"]


class Hook(Plugin):
    kind = "hook"

    def __init__(self, function: Callable[..., Any], moments: tuple[HookPoint, ...]) -> None:
        super().__init__(function)
        self.moments = moments

    @property
    def key(self) -> str:
        return f"{self.filename}:{getattr(self.function, '__qualname__', self.name)}"

    def value_of(self, returned: object) -> None:
        return None


def hook(*moments: HookPoint) -> Callable[[F], F]:
    """Have a function, sync or async, called at these moments of a run.

    Its first parameter is given the event: `RunStarted`, `ToolFinished` or `RunFinished`.
    """
    if not moments or any(moment not in get_args(HookPoint) for moment in moments):
        raise TypeError('write @ctxflow.hook("before_run"), "after_tool" or "after_run"')

    def declare(function: F) -> F:
        existing = Hook.declared_on(function)
        Hook(function, (*moments, *(existing.moments if existing else ()))).declare()
        return function

    return declare
