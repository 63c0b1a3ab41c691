"""The `file` producer."""

from pathlib import Path

import ctxflow


@ctxflow.producer
def file(path: Path, encoding: str | None = None, max_bytes: int = 8 * 1024 * 1024) -> ctxflow.Text:
    """A text file, in whatever encoding it was saved. Fields: name, path."""
    text = ctxflow.read_text(path, encoding=encoding, max_bytes=max_bytes)
    return ctxflow.Text(text, name=path.name, path=str(path))
