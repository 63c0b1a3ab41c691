"""The `tool_results` producer."""

import json
from typing import Annotated, Any, Literal

from annotated_types import Ge

import ctxflow


@ctxflow.producer(lazy=True)
def tool_results(
    context: ctxflow.RunContext,
    scope: Literal["query", "session"] = "query",
    last: Annotated[int, Ge(1)] = 20,
    tools: list[str] | str | None = None,
) -> ctxflow.Text:
    """The results of tool calls in this run, or in the whole session. Field: results."""
    names = [tools] if isinstance(tools, str) else tools
    parts = (
        ctxflow.Part(_format_call(each), [each], priority, divisible=True)
        for priority, each in enumerate(context.memory.tool_results(scope, last, names))
    )
    return ctxflow.Text.from_parts("results", parts, "\n\n")


def _format_call(call: dict[str, Any]) -> str:
    """Format a call and its result. Arguments are shortened, since one may be a whole file."""
    pairs = (f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in call["arguments"].items())
    arguments = ", ".join(each if len(each) <= 200 else f"{each[:200]}…" for each in pairs)
    return f"{call['tool']}({arguments})\n{call['result']}".rstrip()
