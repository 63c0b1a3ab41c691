"""Parses a flow's `mcp` servers, and the tools that its steps name."""

import shlex
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from ctxflow.errors.diagnostics import Findings, suggest
from ctxflow.language import settings, spec
from ctxflow.language.document import Item
from ctxflow.language.producer_calls import find_plugin, parse_arguments
from ctxflow.language.secret_values import parse_secret_values
from ctxflow.plugins.registry import Registry
from ctxflow.plugins.tool import Tool

McpServers = Mapping[str, spec.McpServerSpec]

_CONNECT_SECONDS = 60.0


def parse_servers(
    document: Item, folder: Path, secrets: Collection[str], findings: Findings
) -> McpServers:
    servers = {}
    for name, item, _ in document.entries("mcp"):
        values = parse_secret_values(item.child("env") or item.child("headers"), secrets, findings)
        command = item.child("command")
        servers[name] = spec.McpServerSpec(
            name=name,
            command=_split_command(command, findings) if command else (),
            url=item.get("url"),
            values=values,
            folder=folder,
            timeout=settings.durations(item, "timeout").get("timeout", _CONNECT_SECONDS),
        )
    return servers


def _words(command: str) -> list[str]:
    """Split a command as a shell would. On Windows a backslash is part of a path."""
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    lexer.escape = "" if sys.platform == "win32" else "\\"
    return list(lexer)


def _split_command(command: Item, findings: Findings) -> tuple[str, ...]:
    written = command.plain()
    try:
        words = tuple(_words(written) if isinstance(written, str) else map(str, written))
    except ValueError as error:
        findings.error(
            command.at, f"the command cannot be parsed: {error}", "write it as a list of words"
        )
        return ()
    if any("{{" in word for word in words):
        findings.error(command.at, "a command cannot be a template", "pass secrets in `env`")
    return words


class ToolParser:
    def __init__(self, servers: McpServers, registry: Registry, findings: Findings) -> None:
        self._servers = servers
        self._registry = registry
        self._findings = findings

    def offered(self, step: Item) -> Iterator[spec.ToolRef]:
        """Parse a step's `tools`. The model supplies the arguments that the flow leaves out."""
        seen = set()
        for item in step.elements("tools"):
            name = item if isinstance(item.value, str) else item.child("use")
            if name is None:
                continue
            if name.value in seen:
                self._findings.error(name.at, f"`{name.value}` is listed twice", "keep one")
            seen.add(name.value)
            found = self._tool_ref(name, item, for_model=True)
            try:
                if found.tool:
                    # Build the schema now, so that validation reports an unusable signature.
                    found.tool.contract  # noqa: B018
            except TypeError as error:
                fix = "annotate it with a JSON type, a Path, a dataclass or a pydantic model"
                self._findings.error(name.at, f"in tool `{name.value}`, {error}", fix)
            yield found

    def called(self, step: Item) -> spec.ToolRef:
        """Parse the `tool` of a step that calls one directly."""
        name = step.value["tool"]
        if name.value in self._servers:
            fix = f"name one of its tools, as in `{name.value}.TOOL`"
            self._findings.error(name.at, f"`{name.value}` is a server", fix)
        return self._tool_ref(name, step, for_model=False)

    def _tool_ref(self, name: Item, call: Item, *, for_model: bool) -> spec.ToolRef:
        prefix, dot, rest = name.value.partition(".")
        server, tool = self._servers.get(prefix), None
        if server is None and dot:
            fix = suggest(prefix, self._servers, "declare it under `mcp`")
            self._findings.error(name.at, f"unknown MCP server `{prefix}`", fix)
        elif server is None:
            tool = find_plugin(name, Tool, self._registry, self._findings, self._servers)
        supplied = tool.signature.parameters if tool and for_model else ()
        has_with = isinstance(call.value, dict)
        arguments = parse_arguments(call, tool, self._findings, supplied) if has_with else {}
        return spec.ToolRef(spec.Name(name.value, name.at), tool, server, rest or None, arguments)
