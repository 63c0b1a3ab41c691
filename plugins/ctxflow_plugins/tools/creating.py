"""The `create_file` and `save_code` tools."""

import os
from pathlib import Path
from typing import Any

import ctxflow
from ctxflow_plugins.tools.changes import Change, apply, diff, plan_change, tool_result
from ctxflow_plugins.tools.code_blocks import (
    Block,
    block_for,
    code_problems,
    fence_problem,
    language_problem,
)
from ctxflow_plugins.tools.sources import Source, read_source, relative_name


def _plan_create(context: ctxflow.RunContext, path: Path, content: str, overwrite: bool) -> Change:
    name = relative_name(context, path)
    if name.startswith("~/"):
        raise ctxflow.ToolError(f"{name} means a home folder; give a path in the workspace")
    if not os.path.lexists(path):
        return plan_change(Source(path, name), content)
    source = read_source(path, name)
    if not overwrite:
        raise ctxflow.ToolError(f"{name} exists; to replace it, set `overwrite` to true")
    return plan_change(source, source.match_line_endings(content))


def _preview(context: ctxflow.RunContext, path: Path, content: str, overwrite: bool) -> str:
    return diff([_plan_create(context, path, content, overwrite)])


@ctxflow.tool(needs="write", preview=_preview)
def create_file(
    context: ctxflow.RunContext, path: Path, content: str, overwrite: bool = False
) -> ctxflow.Text:
    """Create a text file, and its folders.

    Args:
        path: Relative to the workspace.
        content: The whole text of the file.
        overwrite: Replace the file if it exists. To change a part of one, edit it instead.
    """
    changes = apply(lambda: [_plan_create(context, path, content, overwrite)])
    return tool_result(_describe(changes[0]), changes)


def _plan_save(
    context: ctxflow.RunContext, blocks: list[dict[str, Any]], path: str | None, overwrite: bool
) -> list[Change]:
    if any(each.get("closed") is False for each in blocks):
        raise ctxflow.ToolError(
            "the reply ends inside a block of code, so nothing was saved; if it was cut off, "
            "raise `max_output_tokens`"
        )
    named = [(each["path"], each) for each in blocks if each.get("path")]
    if path and blocks:
        named = [(path, _chosen_block(context, blocks, path))]
    if not named:
        problem = "none of its blocks of code names a file" if blocks else "it has no fenced code"
        raise ctxflow.ToolError(f"there is nothing to save from the reply: {problem}")
    if not path and (unnamed := len(blocks) - len(named)):
        ctxflow.warn(f"{unnamed} of {len(blocks)} blocks of code name no file, and are not saved")
    files: dict[Path, str] = {}
    for name, block in named:
        if reason := fence_problem(block):
            raise ctxflow.ToolError(f"nothing was saved: {reason}")
        text = f"{block['code']}\n" if block.get("code") else ""
        if files.setdefault(context.in_workspace(str(name)), text) != text:
            raise ctxflow.ToolError(f"the reply gives {name} twice, so nothing was saved")
    changes = [_plan_create(context, file, text, overwrite) for file, text in files.items()]
    for change in changes:
        _check_replacement(change)
    return changes


def _chosen_block(context: ctxflow.RunContext, blocks: list[Block], path: str) -> Block:
    """Return the block to save as `path`, with a notice of what is left out."""
    chosen = block_for(path, blocks)
    exists = os.path.lexists(context.in_workspace(path))
    if exists and (reason := language_problem(path, chosen)):
        raise ctxflow.ToolError(f"nothing was saved: {reason}")
    if chosen.get("path") and Path(chosen["path"]).name != Path(path).name:
        ctxflow.warn(f"what the reply calls {chosen['path']} is saved as {path}")
    if others := [each["path"] for each in blocks if each.get("path") and each is not chosen]:
        ctxflow.warn(f"only {path} is saved; the reply also gives {', '.join(others)}")
    elif any(
        each.get("language") == chosen.get("language") for each in blocks if each is not chosen
    ):
        ctxflow.warn(f"only the longest of the reply's blocks of code is saved, as {path}")
    return chosen


def _check_replacement(change: Change) -> None:
    """Refuse to replace a file with broken or partial code. A new file destroys nothing."""
    name, before = change.source.name, change.source.text
    if before.strip() and (problem := next(code_problems(name, change.text, before), None)):
        raise ctxflow.ToolError(f"nothing was saved: {problem}")


def _preview_all(
    context: ctxflow.RunContext, blocks: list[dict[str, Any]], path: str | None, overwrite: bool
) -> str:
    return diff(_plan_save(context, blocks, path, overwrite))


@ctxflow.tool(needs="write", preview=_preview_all)
def save_code(
    context: ctxflow.RunContext,
    blocks: list[dict[str, Any]],
    path: str | None = None,
    overwrite: bool = False,
) -> ctxflow.Text:
    """Save a reply's blocks of code as files: all of them, or none.

    Args:
        blocks: Each has `path` and `code`.
        path: Save one block as this file: the longest in its language.
        overwrite: Replace files that exist.
    """
    changes = apply(lambda: _plan_save(context, blocks, path, overwrite))
    return tool_result("\n".join(map(_describe, changes)), changes)


def _describe(change: Change) -> str:
    return f"{'created' if change.source.data is None else 'replaced'} {change.source.name}"
