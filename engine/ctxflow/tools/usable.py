"""Gives plugins' tools and MCP servers' tools one interface."""

from collections.abc import Mapping
from typing import Any, Protocol

from ctxflow.errors import ToolError
from ctxflow.plugins.call import Call
from ctxflow.plugins.calling import call_plugin
from ctxflow.plugins.context import RunContext
from ctxflow.plugins.tool import Tool
from ctxflow.templates.printing import printed, to_json

Arguments = Mapping[str, Any]


class ToolBackend(Protocol):
    name: str
    needs: str | None

    @property
    def description(self) -> str: ...

    @property
    def schema(self) -> Mapping[str, Any]: ...

    def check(self, arguments: Arguments, context: RunContext) -> None:
        """Check the arguments, and raise ToolError if they are invalid."""

    async def preview(self, arguments: Arguments, call: Call, context: RunContext) -> str:
        """Describe what the call would do, for the user who is asked to approve it."""

    async def run(self, arguments: Arguments, call: Call, context: RunContext) -> Any: ...


class PluginTool:
    def __init__(self, tool: Tool) -> None:
        self._tool = tool
        self.name = tool.name
        self.needs: str | None = tool.needs

    @property
    def description(self) -> str:
        return self._tool.contract.description

    @property
    def schema(self) -> Mapping[str, Any]:
        return self._tool.contract.schema

    def check(self, arguments: Arguments, context: RunContext) -> None:
        self._bind(arguments, context)

    def _bind(self, arguments: Arguments, context: RunContext) -> dict[str, Any]:
        try:
            return self._tool.contract.bind(arguments, context.workspace)
        except ToolError:
            raise
        except Exception as error:  # The validators of its types are the plugin's own code.
            raise ToolError(f"`{self.name}` cannot be called: {error!r}") from None

    async def preview(self, arguments: Arguments, call: Call, context: RunContext) -> str:
        if self._tool.preview is None:
            return to_json(arguments, indent=2)
        shown, bound = Tool(self._tool.preview, self.name), self._bind(arguments, context)
        wanted = shown.signature
        named = {k: v for k, v in bound.items() if wanted.has_kwargs or k in wanted.parameters}
        return printed(await call_plugin(shown, lambda: named, call, context))

    async def run(self, arguments: Arguments, call: Call, context: RunContext) -> Any:
        # Bind the paths again, since a symbolic link may have been made while the user was asked.
        return await call_plugin(self._tool, lambda: self._bind(arguments, context), call, context)
