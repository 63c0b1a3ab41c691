"""Locates converted models on disk. It does not need the `local` extra."""

import hashlib
from contextlib import suppress
from pathlib import Path

from ctxflow.data.home import home
from ctxflow.models.resolver import LOCAL_PREFIX

CHAT_FILE = "chat.json"
ENCODER_FILE = "encoder.json"


def own_folder(source: str) -> Path | None:
    """Return the folder that `source` names, or None if it names a Hugging Face repository."""
    return Path(source).expanduser() if source.startswith((".", "/", "~")) else None


def converted_folder(source: str) -> Path:
    """Return the folder for the converted model, which exists once the model has been set up."""
    folder = own_folder(source)
    if folder is None:
        return home() / "models" / source.replace("/", "--")
    files = sorted((str(f.resolve()), f.stat().st_mtime_ns) for f in folder.iterdir())
    digest = hashlib.sha256(repr(files).encode()).hexdigest()[:12]
    return home() / "models" / f"{folder.resolve().name}-{digest}"


def ready_folder(model: str) -> Path | None:
    """Return the folder of an embedded chat model that has been set up, or else None."""
    with suppress(OSError):
        if model.startswith(LOCAL_PREFIX):
            folder = converted_folder(model.removeprefix(LOCAL_PREFIX))
            return folder if (folder / CHAT_FILE).is_file() else None
    return None
