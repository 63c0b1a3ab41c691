"""The `project_config` producer."""

import os
import time
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from pathlib import Path

import ctxflow
from ctxflow_plugins.documents.reading import front_matter

_MAX_BYTES = 1024 * 1024


@ctxflow.producer
def project_config(
    context: ctxflow.RunContext,
    workspace: Path | None = None,
    names: Sequence[str] | str = ("CODEAGENT.md", "AGENTS.md"),
) -> ctxflow.Text:
    """The rules in the first of these files that the workspace has, or nothing.

    Fields: exists, name, path, size, modified, content.
    """
    folder = workspace or context.workspace
    if not folder.is_dir():
        raise ctxflow.ProducerError(f"the workspace {folder} is not a folder; check the path")
    for name in [names] if isinstance(names, str) else names:
        path = ctxflow.source_path(folder / str(name))
        if path.is_file():
            if not path.resolve().is_relative_to(folder.resolve()):
                # Otherwise a symlink in a cloned project could send any local file to a model.
                raise ctxflow.ProducerError(f"{path} leads out of the workspace; copy it in")
            return _config(path, path.stat())
    return ctxflow.Text(
        "", exists=False, **dict.fromkeys(("name", "path", "size", "modified", "content"))
    )


def _config(path: Path, info: os.stat_result) -> ctxflow.Text:
    # A file that was just written bypasses the cache: file times are too coarse to show a
    # second change.
    read = _read if time.time() - info.st_ctime > 2 else _read.__wrapped__
    content = read(path, (info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns))
    return ctxflow.Text(
        front_matter(content)[1].strip(),
        exists=True,
        name=path.name,
        path=str(path),
        size=info.st_size,
        modified=datetime.fromtimestamp(info.st_mtime).astimezone().isoformat(timespec="seconds"),
        content=content,
    )


@lru_cache(maxsize=32)
def _read(path: Path, _state: tuple[int, ...]) -> str:
    return ctxflow.read_text(path, max_bytes=_MAX_BYTES)
