"""Inputs with `remember: session`."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ctxflow.data import limits
from ctxflow.errors import InputError, StoreError
from ctxflow.language.spec import InputSpec
from ctxflow.memory.snapshot import MemorySnapshot
from ctxflow.store import inputs
from ctxflow.store.types import Audience, Remembered


@dataclass(frozen=True, slots=True)
class SessionInput:
    """An input that is to be remembered if the run succeeds."""

    record: Remembered
    content: bytes | None
    value: Any
    """What the run itself must use."""


def stored_inputs(snapshot: MemorySnapshot, wanted: Mapping[str, InputSpec]) -> dict[str, Any]:
    names = [name for name, spec in wanted.items() if spec.remember]
    if not names or snapshot.reader.session is None:
        return {}
    user = snapshot.reader.user
    with snapshot.store.reading() as db:
        known = inputs.readable(db, snapshot.reader)
        return {
            name: _on_disk(user, kept, inputs.content(db, user, kept))
            if kept.digest
            else kept.value
            for name in names
            # An import must not be able to name a path on this machine.
            if (kept := known.get(name))
            and (wanted[name].type != "file" or kept.digest is not None)
        }


def read_session_input(
    snapshot: MemorySnapshot, name: str, spec: InputSpec, value: Any
) -> SessionInput:
    """A file is read now, as the run will see it. A folder is remembered by its path."""
    reader = snapshot.reader
    assert reader.session and reader.agent
    audience = Audience(reader.agent, reader.client, public=False)
    if spec.type != "file" or Path(value).is_dir():
        digest = "" if spec.type == "file" else None
        return SessionInput(Remembered(name, value, reader.session, audience, digest), None, value)
    try:
        with Path(value).open("rb") as file:
            content = file.read(limits.TEXT_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"input `{name}`: cannot read {value}: {error.strerror}") from None
    if len(content) > limits.TEXT_FILE_BYTES:
        raise InputError(
            f"input `{name}` is over the limit of {limits.TEXT_FILE_BYTES:,} bytes for a "
            "remembered file; use a smaller file"
        )
    digest = hashlib.sha256(content).hexdigest()[:32]
    record = Remembered(name, Path(value).name, reader.session, audience, digest)
    # A pipe cannot be read a second time.
    return SessionInput(
        record, content, value if Path(value).is_file() else _on_disk(reader.user, record, content)
    )


def _on_disk(user: str, kept: Remembered, content: bytes) -> str:
    try:
        return str(inputs.working_copy(user, kept, content))
    except OSError as error:
        fix = "check that folder's permissions and free space"
        raise StoreError(f"cannot write the remembered `{kept.name}` ({error}); {fix}") from None
