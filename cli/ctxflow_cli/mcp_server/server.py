"""Builds the MCP server, on the official SDK."""

import hashlib
import json
import re
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any

import jsonschema
from mcp import types
from mcp.server.lowlevel import Server

import ctxflow
from ctxflow_cli.error_text import without_cli_hint
from ctxflow_cli.mcp_server.host import Host
from ctxflow_cli.mcp_server.memory_tools import MEMORY_TOOLS, MemoryTool
from ctxflow_cli.reports.citations import citation_line, citations_of
from ctxflow_cli.reports.questions import waiting_error

_SESSION = {
    "type": "string",
    "description": "Any name for the conversation. Give the same one again to continue it.",
}


def make_server(host_for: Callable[[Any], Host]) -> Server[Any]:
    """`host_for` takes the HTTP request, if there is one."""

    async def list_tools(context: Any, _params: object) -> types.ListToolsResult:
        host = host_for(context.request)
        tools = [_flow_tool(name, flow, host) for name, flow in _flows_by_tool(host).items()]
        memory = (_memory_tool(*each) for each in MEMORY_TOOLS.items() if host.has_memory)
        return types.ListToolsResult(tools=[*tools, *memory])

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            return await _call(host_for(context.request), params.name, dict(params.arguments or {}))
        except ctxflow.CtxflowError as error:
            return types.CallToolResult(content=[_text(without_cli_hint(error))], is_error=True)

    return Server(
        "ctxflow", version=version("ctxflow"), on_list_tools=list_tools, on_call_tool=call_tool
    )


def _flows_by_tool(host: Host) -> dict[str, "ctxflow.Flow"]:
    """Name each flow's tool. Models take only ASCII names, so any other gets a digest."""
    found = {}
    for name, flow in host.flows.items():
        if name in MEMORY_TOOLS or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
            name = f"{re.sub('[^A-Za-z0-9_-]', '', name)[:50] or 'flow'}_{digest}"
        found[name] = flow
    return found


def _flow_tool(name: str, flow: "ctxflow.Flow", host: Host) -> types.Tool:
    properties: dict[str, Any] = {}
    for key, spec in flow.inputs.items():
        is_file = spec.type == "file"
        about = f"{spec.description} {host.about_files}".strip() if is_file else spec.description
        extras = {"description": about, "enum": list(spec.choices), "items": spec.type == "array"}
        properties[key] = {"type": "string" if is_file else spec.type}
        properties[key] |= {k: {} if k == "items" else v for k, v in extras.items() if v}
        if spec.default is not None and not is_file:
            properties[key]["default"] = json.loads(json.dumps(spec.default))
    if _takes_session(flow):
        properties["session"] = _SESSION
    required = [key for key, spec in flow.inputs.items() if spec.required]
    description = flow.description or f"Run the flow {flow.name}."
    schema = _object(properties, required)
    return types.Tool(name=name, title=flow.name, description=description, input_schema=schema)


def _takes_session(flow: "ctxflow.Flow") -> bool:
    return flow.conversation_input is not None and "session" not in flow.inputs


def _memory_tool(name: str, tool: MemoryTool) -> types.Tool:
    hints = types.ToolAnnotations(
        read_only_hint=tool.effect == "read", destructive_hint=tool.effect == "replace"
    )
    schema = _object(tool.required | tool.optional, list(tool.required))
    return types.Tool(
        name=name, description=tool.description, input_schema=schema, annotations=hints
    )


def _object(properties: dict[str, Any], required: list[str]) -> dict[str, Any]:
    closed = {"required": required, "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


async def _call(host: Host, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
    if flow := _flows_by_tool(host).get(name):
        return await _run_flow(host, flow, arguments)
    if name not in MEMORY_TOOLS:
        raise ctxflow.InputError(f"there is no tool `{name}`; list the tools")
    tool = MEMORY_TOOLS[name]
    try:
        jsonschema.validate(arguments, _memory_tool(name, tool).input_schema)
    except jsonschema.ValidationError as error:
        about = f"`{error.path[0]}` must fit {json.dumps(error.schema)}" if error.path else ""
        raise ctxflow.InputError(f"invalid arguments: {about or error.message[:300]}") from None
    act = host.read if tool.effect == "read" else host.change
    return _result(await act(partial(tool.work, **arguments)))


async def _run_flow(
    host: Host, flow: "ctxflow.Flow", inputs: dict[str, Any]
) -> types.CallToolResult:
    session = inputs.pop("session", None) if _takes_session(flow) else None
    if not isinstance(session, str | None):
        raise ctxflow.InputError("the `session` must be text")
    report = await host.run(flow, inputs, session)
    if report["error"]:
        raise ctxflow.CtxflowError(report["error"])
    if report["questions"]:
        how = f"a person must answer, as with `ctxflow resume {report['run_id']}`"
        raise ctxflow.CtxflowError(waiting_error(report, how))
    result = _result(report["output"])
    if cited := citations_of(report):
        result.content.append(_text("\n".join(map(citation_line, cited))))
    return result


def _result(value: Any) -> types.CallToolResult:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    data = value if isinstance(value, dict) else None
    return types.CallToolResult(content=[_text(text)], structured_content=data)


def _text(text: str) -> types.TextContent:
    return types.TextContent(type="text", text=text.encode(errors="replace").decode())
