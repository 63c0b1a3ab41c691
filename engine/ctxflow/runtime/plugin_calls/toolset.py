"""The tools that one step may call."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ctxflow.data.diagnostics import suggest
from ctxflow.data.values import freeze, thaw
from ctxflow.errors import ToolError
from ctxflow.language.spec import StepSpec, ToolRef, WorkerSpec
from ctxflow.runtime.run_state import RunState
from ctxflow.tools.usable import PluginTool, Usable


@dataclass(frozen=True, slots=True)
class Offer:
    name: str
    """As the model knows it."""
    tool: Usable
    ref: ToolRef

    def definition(self) -> Mapping[str, Any]:
        """The model is not shown the arguments that the flow gives."""
        schema, given = thaw(dict(self.tool.schema)), self.ref.arguments
        known = schema.get("properties", {})
        schema["properties"] = {name: each for name, each in known.items() if name not in given}
        if "required" in schema:
            schema["required"] = [name for name in schema["required"] if name not in given]
        about, own = self.tool.description, self.tool.name
        about = about if own in self.name else f"{own}: {about}".removesuffix(": ")
        shown = {"name": self.name, "description": about, "parameters": schema}
        return freeze(shown)  # type: ignore[no-any-return]


async def open_toolbox(run: RunState, step: WorkerSpec, refs: Sequence[ToolRef]) -> list[Offer]:
    found = await asyncio.gather(*(_tools_of(run, step, ref) for ref in refs))
    offers = [
        Offer(tool.name, tool, ref)
        for ref, tools in zip(refs, found, strict=True)
        for tool in tools
    ]
    named: dict[str, Offer] = {}
    # Plugins' tools first, so that a server cannot take one's name.
    for offer in sorted(offers, key=lambda offer: offer.ref.server is not None):
        name = _acceptable(offer.name)
        if name in named and offer.ref.server:
            name = _acceptable(f"{offer.ref.server.name}_{offer.name}")
        while name in named:
            name = f"{name[:58]}_{len(named)}"
        named[name] = replace(offer, name=name)
    return list(named.values())


async def _tools_of(run: RunState, step: WorkerSpec, ref: ToolRef) -> list[Usable]:
    if ref.tool:
        return [PluginTool(ref.tool)]
    assert ref.server is not None
    if run.request.dry_run:
        run.stream.notice(f"a dry run does not ask MCP server `{ref.server.name}` for its tools")
        return []
    path, for_model = run.stream.place(step.id), isinstance(step, StepSpec)
    listed = await run.servers.tools(ref.server, path, for_model=for_model)
    wanted = list(listed) if ref.name_at_server is None else [ref.name_at_server]
    for name in set(wanted) - listed.keys():
        fix = suggest(name, listed, f"it has {', '.join(listed) or 'none'}")
        raise ToolError(f"MCP server `{ref.server.name}` has no tool `{name}`; {fix}")
    return [listed[name] for name in wanted]


def _acceptable(name: str) -> str:
    """Providers take up to 64 ASCII letters, digits, hyphens and underscores."""
    plain = re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:64]
    return plain if plain.strip("_") else "tool"
