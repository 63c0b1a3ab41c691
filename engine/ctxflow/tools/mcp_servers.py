"""Manages one run's MCP servers. Each starts when it is first needed, and ends with the run."""

import asyncio
import shlex
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from ctxflow.data.masking import Masker
from ctxflow.errors import ToolError
from ctxflow.errors.diagnostics import suggest
from ctxflow.language.secret_values import fill_secrets
from ctxflow.language.spec import McpServerSpec
from ctxflow.models.backend import load_once
from ctxflow.tools.approvals import Approval, Approvals
from ctxflow.tools.mcp_tools import McpTool

if TYPE_CHECKING:
    from ctxflow.tools.mcp_client import Connection


class McpServers:
    def __init__(self, secrets: Mapping[str, str], masker: Masker, approvals: Approvals) -> None:
        self._secrets = secrets
        self._masker = masker
        self._approvals = approvals
        self._starts: dict[McpServerSpec, asyncio.Task[Connection]] = {}
        self._is_closed = False

    async def tools(
        self, server: McpServerSpec, node: str, *, for_model: bool
    ) -> dict[str, McpTool]:
        connection = await self._connection(server, node)
        listed = await connection.tools()
        return {
            each.name: McpTool(server, connection, each, for_model=for_model) for each in listed
        }

    async def read(
        self, declared: Mapping[str, McpServerSpec], node: str, name: str, uri: str
    ) -> Any:
        if name not in declared:
            fix = suggest(name, declared, "declare it under `mcp`")
            raise ToolError(f"unknown MCP server `{name}`; {fix}")
        servers = self
        if self._is_closed:  # A stale value is being refreshed after the run has ended.
            servers = McpServers(self._secrets, self._masker, self._approvals)
        try:
            return await (await servers._connection(declared[name], node)).read(uri)
        finally:
            if servers is not self:
                await servers.close()

    async def close(self) -> None:
        self._is_closed = True
        started = [
            t.result() for t in self._starts.values() if not t.cancel() and _has_succeeded(t)
        ]
        if started:
            await asyncio.gather(*(connection.close() for connection in started))

    async def _connection(self, server: McpServerSpec, node: str) -> "Connection":
        if server not in self._starts:
            self._starts[server] = asyncio.create_task(self._start(server, node))
        return await asyncio.shield(self._starts[server])

    async def _start(self, server: McpServerSpec, node: str) -> "Connection":
        if not find_spec("mcp"):
            raise ToolError(
                "MCP servers need the `mcp` extra: run `pip install '.[mcp]'` in a checkout of "
                "ctxflow"
            )
        values = fill_secrets(server.values, self._secrets)

        async def about() -> Approval:
            words = (*(f"{name}={value}" for name, value in values.items()), *server.command)
            command = f"cd {shlex.quote(str(server.folder))} && {shlex.join(words)}"
            return Approval("run", node, f"mcp:{server.name}", None, self._masker.text(command))

        if server.command:
            await self._approvals.require("run", about)
        client = await load_once("mcp", lambda: import_module("ctxflow.tools.mcp_client"))
        connection: Connection = client.Connection(server, values, self._masker)
        return connection


def _has_succeeded(task: "asyncio.Task[Any]") -> bool:
    return not task.cancelled() and task.exception() is None
