"""Files that requests have sent. They are the only ones that a request can give a flow."""

import re
import secrets
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import ctxflow
from ctxflow_cli.service.errors import ApiError, overloaded

KEPT_SECONDS = 3600
_MOST_BYTES = 1024**3
_MOST_FILES = 10_000
_NAME_BYTES = 200


@dataclass
class _Upload:
    user: str
    path: Path
    size: int
    used_at: float


class Uploads:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._kept: dict[str, _Upload] = {}

    def add(self, user: str, name: str, data: BinaryIO, size: int) -> dict[str, Any]:
        kept = list(self._kept.values())
        for among, share in ((kept, 1), ([each for each in kept if each.user == user], 1 / 4)):
            total = sum(each.size for each in among) + size
            if len(among) >= share * _MOST_FILES or total > share * _MOST_BYTES:
                raise overloaded("uploaded files")
        file_id = f"file-{secrets.token_hex(16)}"
        path = self._folder / file_id / _plain_name(name)
        try:
            path.parent.mkdir()
            with path.open("wb") as file:
                shutil.copyfileobj(data, file)
        except OSError as error:
            shutil.rmtree(path.parent, ignore_errors=True)
            raise ApiError(503, f"the file could not be kept: {error.strerror}") from None
        self._kept[file_id] = _Upload(user, path, size, time.monotonic())
        return {"id": file_id, "name": path.name, "bytes": size}

    def resolved(self, flow: "ctxflow.Flow", inputs: dict[str, Any], user: str) -> dict[str, Any]:
        """The inputs, with the path of each upload in place of its id."""
        found = dict(inputs)
        for name, value in inputs.items():
            if name in flow.inputs and flow.inputs[name].type == "file" and value is not None:
                upload = self._kept.get(value) if isinstance(value, str) else None
                if upload is None or upload.user != user:
                    message = f"input `{name}` must be the id of a file that this user has uploaded"
                    raise ApiError(400, f"{message}; see POST /v1/files", f"inputs.{name}")
                upload.used_at, found[name] = time.monotonic(), str(upload.path)
        return found

    def drop(self, user: str | None = None) -> None:
        """Those of a user, and any that have not been used for a while."""
        for file_id, upload in list(self._kept.items()):
            if upload.user == user or time.monotonic() - upload.used_at > KEPT_SECONDS:
                self._kept.pop(file_id, None)
                shutil.rmtree(upload.path.parent, ignore_errors=True)


def _plain_name(name: str) -> str:
    """Its end is kept, since producers go by the suffix."""
    last = re.sub(r"[\x00-\x1f:]", "_", re.split(r"[/\\]", name)[-1]).encode(errors="replace")
    return last[-_NAME_BYTES:].decode(errors="ignore").strip(". ") or "upload"
