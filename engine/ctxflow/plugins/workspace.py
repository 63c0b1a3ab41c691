"""Keeps the paths that tools are given inside the workspace."""

import os
import unicodedata
from pathlib import Path

from ctxflow.data.home import home
from ctxflow.errors import ToolError


def confined(workspace: Path, path: str | os.PathLike[str]) -> Path:
    """Return the real path, with links followed, or raise ToolError if tools may not use it.

    The path need not exist.
    """
    try:
        root, found = Path(os.path.realpath(workspace)), Path(os.path.realpath(workspace / path))
    except ValueError:
        raise ToolError(f"{os.fspath(path)!r} cannot be the name of a file") from None
    if not found.is_relative_to(root):
        raise ToolError(f"{path} is outside the workspace; give a path inside it, relative to it")
    # ctxflow's home is off limits: its config grants approvals, and its store holds every user's
    # conversations.
    home_folder, root, file = map(_folded, (Path(os.path.realpath(home())), root, found))
    is_config = file == home_folder / "config.yaml"
    is_workspace_under_home = root != home_folder and root.is_relative_to(home_folder)
    if is_config or (file.is_relative_to(home_folder) and not is_workspace_under_home):
        raise ToolError(f"{path} is part of ctxflow's own folder, which tools may not touch")
    return found


def _folded(path: Path) -> Path:
    """Ignore case and Unicode form, as the file systems of macOS and Windows do."""
    return Path(unicodedata.normalize("NFD", str(path)).casefold())
