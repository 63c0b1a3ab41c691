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
    """What tools have given in this run, or in the whole session. Field: results."""
    names = [tools] if isinstance(tools, str) else tools
    parts = (
        ctxflow.Part(_printed(each), [each], priority, divisible=True)
        for priority, each in enumerate(context.memory.tool_results(scope, last, names))
    )
    return ctxflow.Text.from_parts("results", parts, "\n\n")


def _printed(use: dict[str, Any]) -> str:
    """An argument may be a whole file, which would crowd out what was found."""
    written = (f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in use["arguments"].items())
    arguments = ", ".join(each if len(each) <= 200 else f"{each[:200]}…" for each in written)
    return f"{use['tool']}({arguments})\n{use['result']}".rstrip()
