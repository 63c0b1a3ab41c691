"""The `run_command` tool."""

import asyncio
from contextlib import suppress
from itertools import islice
from typing import Annotated

from annotated_types import Gt

import ctxflow
from ctxflow_plugins.tools.processes import MAX_OUTPUT_BYTES, run_in_group
from ctxflow_plugins.tools.walking import walk

_MAX_WATCHED_FILES = 20_000
_NO_TERMINAL = {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "GIT_TERMINAL_PROMPT": "0"}


def _preview(command: str) -> str:
    return command


@ctxflow.tool(needs="run", preview=_preview)
async def run_command(
    context: ctxflow.RunContext, command: str, timeout: Annotated[float, Gt(0)] = 120
) -> ctxflow.Text:
    """Run a shell command in the workspace, and give its output and exit code.

    It gets no input, and whatever it leaves running is ended with it.

    Args:
        command: The command line.
        timeout: After how many seconds to stop it.
    """
    before = await asyncio.to_thread(_file_states, context)
    try:
        environment = context.environment() | _NO_TERMINAL
        result = await run_in_group(command, context.workspace, environment, timeout)
    except (OSError, ValueError) as error:
        raise ctxflow.ToolError(f"cannot start the command: {error}") from None
    output = result.output.rstrip("\n")
    after = await asyncio.to_thread(_file_states, context)
    changed = []
    if before is not None and after is not None:
        changed = sorted({name for name, _ in before ^ after})
    if result.exit_code is None:
        over = f"its output passed {MAX_OUTPUT_BYTES:,} bytes"
        why = over if result.exceeded_limit else f"it timed out after {timeout:g}s"
        message = f"the command was stopped: {why}\n{output[-4000:]}".rstrip()
        raise ctxflow.ToolError(message, changed=changed)
    return ctxflow.Text(
        f"{output}\n[exit code {result.exit_code}]".lstrip("\n"),
        exit_code=result.exit_code,
        output=result.output,
        changed=changed,
    )


def _file_states(context: ctxflow.RunContext) -> set[tuple[str, tuple[int, ...]]] | None:
    """Return each workspace file's size, mtime and inode, or None if there are too many files."""
    root, found = context.workspace.resolve(), set[tuple[str, tuple[int, ...]]]()
    for name in islice(walk(context, root), _MAX_WATCHED_FILES):
        with suppress(OSError):
            info = (root / name).lstat()
            found.add((name, (info.st_size, info.st_mtime_ns, info.st_ino)))
    if len(found) < _MAX_WATCHED_FILES:
        return found
    ctxflow.warn(f"with over {_MAX_WATCHED_FILES:,} files, what commands change is not listed")
    return None
