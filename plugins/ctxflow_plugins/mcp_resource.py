"""The `mcp_resource` producer."""

from typing import Any

import ctxflow


@ctxflow.producer
async def mcp_resource(context: ctxflow.RunContext, server: str, uri: str) -> Any:
    """A resource of one of the flow's MCP servers. Fields: uri, mime_type."""
    return await context.read_resource(server, uri)
