"""Keeps the paths that tools are given inside the workspace."""

import os
from pathlib import Path

from ctxflow.data.home import home
from ctxflow.errors import ToolError


def confined(workspace: Path, path: str | os.PathLike[str]) -> Path:
    """The real path, with every link followed. It need not exist."""
    try:
        root, found = Path(os.path.realpath(workspace)), Path(os.path.realpath(workspace / path))
    except ValueError:
        raise ToolError(f"{os.fspath(path)!r} cannot be the name of a file") from None
    if not found.is_relative_to(root):
        raise ToolError(f"{path} is outside the workspace; give a path inside it, relative to it")
    # Its config grants approvals, and its store holds every user's conversations.
    own = Path(os.path.realpath(home()))
    is_own = found.parent == own and found.name == "config.yaml"
    if is_own or (found.is_relative_to(own) and (own == root or not root.is_relative_to(own))):
        raise ToolError(f"{path} is part of ctxflow's own folder, which tools may not touch")
    return found
