"""One query's instance of its user's context."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ctxflow.errors import StoreError
from ctxflow.memory.deletion import expire
from ctxflow.memory.view import StoredMemory
from ctxflow.store import users
from ctxflow.store.database import Database, database
from ctxflow.store.types import Reader, Snapshot, ToolUse


@dataclass(frozen=True, slots=True)
class Instance:
    store: Database
    reader: Reader
    snapshot: Snapshot
    fault: str | None = None
    """Why the store could not be read. That fails only the nodes that need it."""

    def memory(self, now: datetime, used: Sequence[ToolUse] = (), **options: Any) -> StoredMemory:
        """`used` is where the run gathers its tools' results."""
        if self.fault:
            raise StoreError(self.fault)
        return StoredMemory(self.store, self.reader, self.snapshot, now, used, **options)

    def is_current(self) -> bool:
        """Whether all that the user had when it was opened is still there."""
        latest = open_instance(self.reader, None, self.store)
        return not latest.fault and latest.snapshot.generation == self.snapshot.generation


def open_instance(reader: Reader, now: float | None, store: Database | None = None) -> Instance:
    """Given the time, it first deletes what has expired, and so may wait for a writer."""
    store = store or database()
    if not store.exists:
        return Instance(store, reader, Snapshot())
    try:
        if now is not None:
            expire(store, now)
        with store.reading() as db:
            return Instance(store, reader, users.snapshot(db, reader.user))
    except StoreError as error:
        return Instance(store, reader, Snapshot(), str(error))
