"""Reads and restores the inputs that have `remember: session`."""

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
from ctxflow.store.types import Audience, RememberedInput


@dataclass(frozen=True, slots=True)
class SessionInput:
    """An input that is to be remembered if the run succeeds."""

    record: RememberedInput
    content: bytes | None
    value: Any
    """The value that the run itself must use."""


def stored_inputs(snapshot: MemorySnapshot, wanted: Mapping[str, InputSpec]) -> dict[str, Any]:
    """Return the remembered values of the wanted inputs. A file is written out to a path."""
    names = [name for name, spec in wanted.items() if spec.remember]
    if not names or snapshot.reader.session is None:
        return {}
    user = snapshot.reader.user
    with snapshot.store.reading() as db:
        known = inputs.readable(db, snapshot.reader)
        return {
            name: _on_disk(user, record, inputs.content(db, user, record))
            if record.digest
            else record.value
            for name in names
            # An import must not be able to name a path on this machine.
            if (record := known.get(name))
            and (wanted[name].type != "file" or record.digest is not None)
        }


def read_session_input(
    snapshot: MemorySnapshot, name: str, spec: InputSpec, value: Any
) -> SessionInput:
    """Capture an input to remember.

    A file is read now, as the run will see it. A folder is remembered by its path.
    """
    reader = snapshot.reader
    assert reader.session and reader.agent
    audience = Audience(reader.agent, reader.client, public=False)
    if spec.type != "file" or Path(value).is_dir():
        digest = "" if spec.type == "file" else None
        return SessionInput(
            RememberedInput(name, value, reader.session, audience, digest), None, value
        )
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
    record = RememberedInput(name, Path(value).name, reader.session, audience, digest)
    # A pipe cannot be read a second time, so the run is given a copy of what it held.
    return SessionInput(
        record, content, value if Path(value).is_file() else _on_disk(reader.user, record, content)
    )


def _on_disk(user: str, record: RememberedInput, content: bytes) -> str:
    try:
        return str(inputs.working_copy(user, record, content))
    except OSError as error:
        fix = "check that folder's permissions and free space"
        raise StoreError(f"cannot write the remembered `{record.name}` ({error}); {fix}") from None
