"""The MCP servers of one run. Each is started when it is first needed, and ends with the run."""

import asyncio
import shlex
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from ctxflow.data.diagnostics import suggest
from ctxflow.errors import ToolError
from ctxflow.language.secret_values import fill_secrets
from ctxflow.language.spec import McpServerSpec
from ctxflow.models.backend import load_once
from ctxflow.tools.approvals import Approval
from ctxflow.tools.mcp_tools import McpTool

if TYPE_CHECKING:
    from ctxflow.runtime.run_state import RunState
    from ctxflow.tools.mcp_client import Connection


class Servers:
    def __init__(self, run: "RunState") -> None:
        self._run = run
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

    async def read(self, run: "RunState", node: str, name: str, uri: str) -> Any:
        if name not in run.flow.servers:
            fix = suggest(name, run.flow.servers, "declare it under `mcp`")
            raise ToolError(f"unknown MCP server `{name}`; {fix}")
        servers = Servers(self._run) if self._is_closed else self  # for a refresh behind the run
        try:
            return await (await servers._connection(run.flow.servers[name], node)).read(uri)
        finally:
            if servers is not self:
                await servers.close()

    async def close(self) -> None:
        self._is_closed = True
        started = [t.result() for t in self._starts.values() if not t.cancel() and _is_fine(t)]
        await asyncio.gather(*(connection.close() for connection in started))

    async def _connection(self, server: McpServerSpec, node: str) -> "Connection":
        if server not in self._starts:
            self._starts[server] = asyncio.create_task(self._start(server, node))
        return await asyncio.shield(self._starts[server])

    async def _start(self, server: McpServerSpec, node: str) -> "Connection":
        run = self._run
        if not find_spec("mcp"):
            raise ToolError(
                "MCP servers need the `mcp` extra: run `pip install '.[mcp]'` in a checkout of "
                "ctxflow"
            )
        values = fill_secrets(server.values, run.request.secrets)

        async def about() -> Approval:
            words = (*(f"{name}={value}" for name, value in values.items()), *server.command)
            command = f"cd {shlex.quote(str(server.folder))} && {shlex.join(words)}"
            return Approval("run", node, f"mcp:{server.name}", None, run.masker.text(command))

        if server.command:
            await run.approvals.require("run", about)
        client = await load_once("mcp", lambda: import_module("ctxflow.tools.mcp_client"))
        connection: Connection = client.Connection(server, values, run.masker)
        return connection


def _is_fine(task: "asyncio.Task[Any]") -> bool:
    return not task.cancelled() and task.exception() is None
