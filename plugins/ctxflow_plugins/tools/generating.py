"""The `generate_code` tool."""

import re

import ctxflow

_FENCED = re.compile(r"^(`{3,})[^`\n]*\n(.*?)^\1`*[ \t]*$", re.MULTILINE | re.DOTALL)


@ctxflow.tool
async def generate_code(
    context: ctxflow.RunContext, language: str, description: str
) -> ctxflow.Text:
    """Have a model write code from a description alone. It gives the code, and saves nothing.

    Args:
        language: The programming language.
        description: All that the code must do. The writer sees nothing else.
    """
    reply = await context.complete(
        f"Language: {language}\n\n{description}",
        system="You write complete, working code. Reply with one fenced block of code alone.",
    )
    block = _FENCED.search(reply.replace("\r\n", "\n"))
    if not block and re.search("^```", reply, re.MULTILINE):
        raise ctxflow.ToolError("the code was cut off before its end; ask for a smaller part")
    return ctxflow.Text(block[2] if block else reply, language=language)
