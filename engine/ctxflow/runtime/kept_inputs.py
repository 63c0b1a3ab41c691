"""Keeps in a waiting run's record the inputs that would be gone by the time it continues."""

import base64
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ctxflow.data.values import freeze
from ctxflow.errors import StoreError
from ctxflow.events import Event
from ctxflow.journal.entries import HistoryKept, UploadKept
from ctxflow.journal.reader import Attempt, Recording
from ctxflow.runtime.frame import Frame
from ctxflow.runtime.inputs import given_inputs
from ctxflow.store import inputs
from ctxflow.store.types import Audience, RememberedInput


def entries_to_keep(frame: Frame) -> Iterator[Event]:
    """Yield the run's given history, its remembered files, and its uploads. This blocks."""
    config, now = frame.run.config, frame.stream.now()
    if config.history:
        yield HistoryKept(now, freeze(list(config.history)))
    given = given_inputs(config.inputs, frame.flow)
    for name, spec in frame.flow.inputs.items():
        is_remembered = spec.remember and frame.inputs[name] != spec.default
        may_be_gone = frame.flow.is_confined if name in given else is_remembered
        if spec.type == "file" and may_be_gone and (path := Path(frame.inputs[name])).is_file():
            original = frame.run.original_paths.get(str(path), str(path))
            yield UploadKept(now, name, original, base64.b64encode(path.read_bytes()).decode())


def _latest_with(recording: Recording, kind: type[Event]) -> Attempt:
    keeping = (each for each in recording.attempts[::-1] if any(each.events_of(kind)))
    return next(keeping, recording.last)


def kept_history(recording: Recording) -> list[Mapping[str, object]] | None:
    kept = _latest_with(recording, HistoryKept).events_of(HistoryKept)
    return next((each.value for each in kept), None)


def kept_uploads(recording: Recording) -> dict[str, UploadKept]:
    return {each.name: each for each in _latest_with(recording, UploadKept).events_of(UploadKept)}


def restore_upload(recording: Recording, kept: UploadKept) -> str:
    """Write a kept upload among the user's working copies, and return its path. This blocks."""
    row, folder = recording.row, uuid.uuid4().hex
    record = RememberedInput(kept.name, kept.path, row.session or "", Audience(), folder)
    try:
        return str(inputs.working_copy(row.owner, record, base64.b64decode(kept.base64)))
    except OSError as error:
        raise StoreError(f"cannot restore the input `{kept.name}` ({error})") from None


def remove_restored(paths: Iterable[str]) -> None:
    for path in paths:
        shutil.rmtree(Path(path).parent, ignore_errors=True)
