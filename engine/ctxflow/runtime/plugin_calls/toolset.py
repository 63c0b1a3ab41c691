"""Collects the tools that one step may call, from plugins and MCP servers."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ctxflow.data.values import freeze, thaw
from ctxflow.errors import ToolError
from ctxflow.errors.diagnostics import suggest
from ctxflow.language.spec import StepSpec, TaskSpec, ToolRef
from ctxflow.runtime.frame import Frame
from ctxflow.tools.usable import PluginTool, ToolBackend


@dataclass(frozen=True, slots=True)
class OfferedTool:
    name: str
    """The name under which the model is offered the tool."""
    tool: ToolBackend
    ref: ToolRef

    def definition(self) -> Mapping[str, Any]:
        """Describe the tool for the model, without the arguments that the flow sets."""
        schema, given = thaw(dict(self.tool.schema)), self.ref.arguments
        known = schema.get("properties", {})
        schema["properties"] = {name: each for name, each in known.items() if name not in given}
        if "required" in schema:
            schema["required"] = [name for name in schema["required"] if name not in given]
        about, own = self.tool.description, self.tool.name
        about = about if own in self.name else f"{own}: {about}".removesuffix(": ")
        shown = {"name": self.name, "description": about, "parameters": schema}
        return freeze(shown)  # type: ignore[no-any-return]


async def open_toolset(frame: Frame, step: TaskSpec, refs: Sequence[ToolRef]) -> list[OfferedTool]:
    found = await asyncio.gather(*(_tools_of(frame, step, ref) for ref in refs))
    offers = [
        OfferedTool(tool.name, tool, ref)
        for ref, tools in zip(refs, found, strict=True)
        for tool in tools
    ]
    named: dict[str, OfferedTool] = {}
    # Plugins' tools come first, so that a server cannot take over their names.
    for offer in sorted(offers, key=lambda offer: offer.ref.server is not None):
        name = _valid_name(offer.name)
        if name in named and offer.ref.server:
            name = _valid_name(f"{offer.ref.server.name}_{offer.name}")
        while name in named:
            name = f"{name[:58]}_{len(named)}"
        named[name] = replace(offer, name=name)
    return list(named.values())


async def _tools_of(frame: Frame, step: TaskSpec, ref: ToolRef) -> list[ToolBackend]:
    if ref.tool:
        return [PluginTool(ref.tool)]
    assert ref.server is not None
    if frame.run.config.dry_run:
        frame.stream.notice(f"a dry run does not ask MCP server `{ref.server.name}` for its tools")
        return []
    path, for_model = frame.stream.path_of(step.id), isinstance(step, StepSpec)
    listed = await frame.run.mcp_servers.tools(ref.server, path, for_model=for_model)
    wanted = list(listed) if ref.name_at_server is None else [ref.name_at_server]
    if unknown := set(wanted) - listed.keys():
        name = unknown.pop()
        fix = suggest(name, listed, f"it has {', '.join(listed) or 'none'}")
        raise ToolError(f"MCP server `{ref.server.name}` has no tool `{name}`; {fix}")
    return [listed[name] for name in wanted]


def _valid_name(name: str) -> str:
    """Reduce a name to what providers accept: up to 64 ASCII letters, digits, `-` and `_`."""
    plain = re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:64]
    return plain if plain.strip("_") else "tool"
