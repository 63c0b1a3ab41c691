"""Gives a run its user's stored context as of the moment when the run began."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ctxflow.errors import StoreError
from ctxflow.memory.deletion import expire
from ctxflow.memory.view import StoredMemory
from ctxflow.store import users
from ctxflow.store.connection import Database
from ctxflow.store.database import database
from ctxflow.store.types import Reader, ToolUse, Version


@dataclass(frozen=True, slots=True)
class MemorySnapshot:
    """A reader, and the version of the user's data that it reads."""

    store: Database
    reader: Reader
    version: Version
    error: str | None = None
    """The reason why the store could not be read, which fails only the nodes that need it."""

    def memory(self, now: datetime, used: Sequence[ToolUse] = (), **options: Any) -> StoredMemory:
        """Return the view that plugins get. `used` is the run's growing list of tool results."""
        if self.error:
            raise StoreError(self.error)
        return StoredMemory(self.store, self.reader, self.version, now, used, **options)

    def is_current(self) -> bool:
        """Return whether no data of the user's was deleted or reordered after the snapshot."""
        latest = open_snapshot(self.reader, None, self.store)
        return not latest.error and latest.version.generation == self.version.generation


def open_snapshot(
    reader: Reader, now: float | None, store: Database | None = None
) -> MemorySnapshot:
    """Take a snapshot. Given `now`, first delete what has expired, which may wait for a writer."""
    store = store or database()
    if not store.exists:
        return MemorySnapshot(store, reader, Version())
    try:
        if now is not None:
            expire(store, now)
        with store.reading() as db:
            return MemorySnapshot(store, reader, users.version(db, reader.user))
    except StoreError as error:
        return MemorySnapshot(store, reader, Version(), str(error))
