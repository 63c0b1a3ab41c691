"""The `create_file` and `save_code` tools."""

import os
from pathlib import Path
from typing import Any

import ctxflow
from ctxflow_plugins.tools.changes import Change, apply, change, diff, reported
from ctxflow_plugins.tools.sources import Source, name_in, read_source


def _creating(context: ctxflow.RunContext, path: Path, content: str, overwrite: bool) -> Change:
    name = name_in(context, path)
    if not os.path.lexists(path):
        return change(Source(path, name), content)
    source = read_source(path, name)
    if not overwrite:
        raise ctxflow.ToolError(f"{name} exists; to replace it, set `overwrite` to true")
    return change(source, source.with_own_ends(content))


def _preview(context: ctxflow.RunContext, path: Path, content: str, overwrite: bool) -> str:
    return diff([_creating(context, path, content, overwrite)])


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
    changes = apply(lambda: [_creating(context, path, content, overwrite)])
    return reported(_done(changes[0]), changes)


def _saving(
    context: ctxflow.RunContext, blocks: list[dict[str, Any]], path: str | None, overwrite: bool
) -> list[Change]:
    named = [(each["path"], each.get("code")) for each in blocks if each.get("path")]
    if path and blocks:
        named = [(path, blocks[0].get("code"))]
    if not named:
        problem = "none of its blocks of code names a file" if blocks else "it has no fenced code"
        raise ctxflow.ToolError(f"there is nothing to save from the reply: {problem}")
    if not path and (unnamed := len(blocks) - len(named)):
        ctxflow.warn(f"{unnamed} of {len(blocks)} blocks of code name no file, and are not saved")
    files: dict[Path, str] = {}
    for name, code in named:
        text = f"{code}\n" if code else ""
        if files.setdefault(context.in_workspace(str(name)), text) != text:
            raise ctxflow.ToolError(f"the reply gives {name} twice, so nothing was saved")
    return [_creating(context, file, text, overwrite) for file, text in files.items()]


def _preview_all(
    context: ctxflow.RunContext, blocks: list[dict[str, Any]], path: str | None, overwrite: bool
) -> str:
    return diff(_saving(context, blocks, path, overwrite))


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
        path: Save only the first block, as this file.
        overwrite: Replace files that exist.
    """
    changes = apply(lambda: _saving(context, blocks, path, overwrite))
    return reported("\n".join(map(_done, changes)), changes)


def _done(one: Change) -> str:
    return f"{'created' if one.source.data is None else 'replaced'} {one.source.name}"
