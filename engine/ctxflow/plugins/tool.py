"""The `@ctxflow.tool` decorator."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_args, overload

from ctxflow.plugins.declared import Plugin

if TYPE_CHECKING:
    from ctxflow.plugins.tool_contract import Contract

F = TypeVar("F", bound=Callable[..., Any])
Grant = Literal["write", "run"]
GRANTS: tuple[str, ...] = get_args(Grant)


class Tool(Plugin):
    kind = "tool"

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None,
        needs: Grant | None = None,
        preview: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(function, name)
        if needs not in (None, *GRANTS) or (preview and not needs):
            raise TypeError('`needs` is "write" or "run", and a tool with a `preview` must have it')
        self.needs = needs
        self.preview = preview

    @cached_property
    def contract(self) -> "Contract":
        """The tool's schema and argument check. Raises TypeError if a parameter is not JSON."""
        from ctxflow.plugins.tool_contract import Contract  # pydantic is slow to import.

        return Contract(self.function, self.signature)


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *,
    name: str | None = None,
    needs: Grant | None = None,
    preview: Callable[..., Any] | None = None,
) -> Callable[[F], F]: ...
def tool(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    needs: Grant | None = None,
    preview: Callable[..., Any] | None = None,
) -> F | Callable[[F], F]:
    """Make a function, sync or async, usable in `tools:` and as `tool: NAME`.

    The model is shown the function's docstring, and a schema made from its signature. A tool that
    `needs` "write" or "run" is called only with the user's approval, and never concurrently with
    another call of its round. `preview` receives the arguments that it names, and returns the text
    that the user is asked to approve.
    """

    def declare(function: F) -> F:
        Tool(function, name, needs, preview).declare()
        return function

    return declare if function is None else declare(function)
