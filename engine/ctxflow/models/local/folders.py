"""Where converted models are kept. This needs nothing of the `local` extra."""

import hashlib
from pathlib import Path

from ctxflow.home import home

CHAT_FILE = "chat.json"
ENCODER_FILE = "encoder.json"


def own_folder(source: str) -> Path | None:
    """None if `source` names a Hugging Face repository."""
    return Path(source).expanduser() if source.startswith((".", "/", "~")) else None


def converted_folder(source: str) -> Path:
    """It exists once the model has been set up."""
    folder = own_folder(source)
    if folder is None:
        return home() / "models" / source.replace("/", "--")
    files = sorted((str(f.resolve()), f.stat().st_mtime_ns) for f in folder.iterdir())
    digest = hashlib.sha256(repr(files).encode()).hexdigest()[:12]
    return home() / "models" / f"{folder.resolve().name}-{digest}"
