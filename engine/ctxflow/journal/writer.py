"""Writes a run's events to the store as it goes. One thread does that for all runs."""

import asyncio
import atexit
import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple

from ctxflow import events
from ctxflow.errors import StoreBusy, StoreError
from ctxflow.journal.codec import Encoder
from ctxflow.journal.entries import AttemptEnded
from ctxflow.journal.redaction import Redactor
from ctxflow.store import runs
from ctxflow.store.connection import Connection, Database
from ctxflow.store.leases import new_holder

log = logging.getLogger("ctxflow")

_BATCH_SECONDS = 0.05
_FLUSH_TIMEOUT_SECONDS = 5.0
_BUSY_SECONDS = 600.0  # How long an ended run's record waits for a busy store.
_EXPIRY_SECONDS = 600.0
_EXPIRED_AT_ONCE = 200
_REPLIES = (events.ModelReplied, events.BackgroundCallEnded)
# These are written at once: if one were lost, a resumed run would repeat a call.
_URGENT = (*_REPLIES, events.ToolCalled, events.ToolFinished, events.QuestionAnswered, AttemptEnded)


class Journal:
    """The record of one attempt at a run, which the writer thread stores in batches."""

    def __init__(
        self,
        store: Database,
        row: runs.Row,
        redactor: Redactor,
        is_wanted: Callable[[bool], bool],
        expiry: Callable[[runs.Row], float] = lambda row: row.expires,
    ) -> None:
        """A `row` that is past its first attempt must already be in the store.

        `is_wanted` takes whether the run has read other sessions, and returns whether everything
        that it read still exists. If not, the record is dropped. `expiry` returns when a row
        expires, which depends on its status.
        """
        self.store = store
        self.row = row
        self.crosses = bool(row.crosses)
        self.error: str | None = None
        self._redactor = redactor
        self._is_wanted = is_wanted
        self._expiry = expiry
        self._is_stored = row.attempt > 1
        self._is_dropped = False
        self.is_unwanted = False
        """Whether the part of the record that is already stored must be deleted."""
        self._is_store_busy = False
        self._ended_at = 0.0
        self._tries_left = 4
        self._events: list[events.Event] = []
        self._written = self._urgent = 0
        self._known_blobs: set[str] = set()
        self._writer = _writer(os.getpid())

    def add(self, event: events.Event) -> None:
        if isinstance(event, AttemptEnded):
            self._ended_at = time.monotonic()
        self._events.append(event)
        if isinstance(event, _URGENT):
            self._urgent = len(self._events)
            self._writer.wake(self, at_once=True)
        elif self not in self._writer.waiting:
            self._writer.wake(self, at_once=False)

    async def flush(self) -> None:
        """Wait until every urgent event is on disk, or set `error` if the store is too slow."""
        if self._written >= self._urgent or self.error or self._is_dropped:
            return
        written = asyncio.wrap_future(self._writer.next_write(self))
        if not (await asyncio.wait([written], timeout=_FLUSH_TIMEOUT_SECONDS))[0]:
            self.fail(StoreBusy(f"{self.store} is locked, or slow to answer"))

    def fail(self, error: Exception) -> None:
        """Note why the pending events have not been written."""
        self._is_store_busy = isinstance(error, StoreBusy)
        self.error = f"{error}{'; ctxflow keeps trying' if self._is_store_busy else ''}"

    @property
    def is_delayed(self) -> bool:
        """Whether the run has ended and its record is waiting for a busy store."""
        is_pending = not self.is_open and self._written < len(self._events)
        is_recent = time.monotonic() < self._ended_at + _BUSY_SECONDS
        return is_pending and is_recent and self._is_store_busy

    @property
    def is_lost(self) -> bool:
        """Whether the record is incomplete or deleted, and will stay so."""
        return self._is_dropped or bool(self.error and not self._is_store_busy)

    @property
    def is_open(self) -> bool:
        has_ended = bool(self._events) and isinstance(self._events[-1], AttemptEnded)
        return not (has_ended or self._is_dropped)

    def needs_heartbeat(self) -> bool:
        """Return whether to write again later.

        An ended run waits for a busy store, and gets a few retries after any other failure.
        """
        if self.is_open or self.is_delayed:
            return True
        self._tries_left -= 1
        return self.error is not None and self._tries_left > 0

    def prepare_write(self) -> "_Write":
        """Encode the pending events."""
        count, encoder = len(self._events), Encoder(self._redactor)
        pending = [] if self._is_dropped else self._events[self._written : count]
        entries = encoder.to_json(pending)
        blobs = {key: text for key, text in encoder.blobs.items() if key not in self._known_blobs}
        row = with_events(self.row, pending)._replace(crosses=int(self.crosses))
        row = row._replace(expires=self._expiry(row))
        return _Write(row, entries if pending else None, blobs, count)

    def committed(self, write: "_Write", *, is_kept: bool) -> None:
        self.row, self._written, self.error = write.row, write.event_count, None
        self._is_stored, self._is_dropped = True, not is_kept
        self._known_blobs.update(write.blobs)
        self.is_unwanted = False

    def put(self, db: Connection, row: runs.Row) -> bool:
        """Store the run's row, and return whether its record is still to be kept."""
        if self._is_dropped:
            return False
        # A deletion waits for this transaction, so none can come between the check and the write.
        needs_check = not self._is_stored or row.crosses > self.row.crosses
        if needs_check and not self._is_wanted(bool(row.crosses)):
            self.is_unwanted = self._is_stored
            return False
        return runs.update(db, row, row.holder) if self._is_stored else runs.add(db, row)


class _Write(NamedTuple):
    """What one transaction adds to a run's record."""

    row: runs.Row
    entries: str | None
    blobs: dict[str, str]
    event_count: int


def with_events(row: runs.Row, pending: Sequence[events.Event]) -> runs.Row:
    """Return a run's row with the usage and the status of further events."""
    for event in pending:
        if isinstance(event, _REPLIES) and event.reply and not event.reused:
            reply, spent = event.reply, row.cost_usd
            row = row._replace(
                input_tokens=row.input_tokens + reply.input_tokens,
                output_tokens=row.output_tokens + reply.output_tokens,
                cost_usd=None
                if spent is None or reply.cost_usd is None
                else spent + reply.cost_usd,
            )
        elif isinstance(event, AttemptEnded):
            row = row._replace(status=event.status)
    duration = pending[-1].at_ms if pending else row.duration_ms
    return row._replace(seen=time.time(), duration_ms=duration)


class _Writer:
    def __init__(self) -> None:
        self.waiting: dict[Journal, None] = {}
        self._key = new_holder()  # A run has one writer, so those of other processes need not wait.
        self._open: dict[Journal, None] = {}
        self._writing: list[Journal] = []
        self._due = self._next_expiry = self._heartbeat_at = 0.0
        self._next: list[Future[None]] = []
        self._changed = threading.Condition()
        threading.Thread(target=self._work, name="ctxflow-journal", daemon=True).start()
        atexit.register(wait_for_delayed)

    def wake(self, journal: Journal, *, at_once: bool) -> None:
        with self._changed:
            if at_once or not self.waiting:
                self._due = 0.0 if at_once else time.monotonic() + _BATCH_SECONDS
                self._changed.notify()
            self.waiting[journal] = None

    def next_write(self, journal: Journal) -> Future[None]:
        future: Future[None] = Future()
        future.set_running_or_notify_cancel()
        with self._changed:
            self._next.append(future)
            self.wake(journal, at_once=True)
        return future

    def delayed(self) -> Journal | None:
        with self._changed:
            journals = [*self.waiting, *self._writing, *self._open]
        return next((each for each in journals if each.is_delayed), None)

    def _work(self) -> None:
        while True:
            journals, futures = self._take()
            for store in {journal.store for journal in journals}:
                self._write(store, [each for each in journals if each.store is store])
            with self._changed:
                self._writing = []
                for journal in journals:
                    self._open.pop(journal, None)
                    if journal.needs_heartbeat():
                        self._open[journal] = None
            for future in futures:
                future.set_result(None)
            if journals and time.monotonic() > self._next_expiry:
                self._expire(journals[0].store)

    def _take(self) -> tuple[list[Journal], list[Future[None]]]:
        """Wait for journals that are due. Idle ones are included at times, to renew their lease."""
        with self._changed:
            while True:
                now, heartbeat = time.monotonic(), self._heartbeat_at + runs.LEASE_SECONDS / 3
                if now >= heartbeat:
                    self._heartbeat_at = now
                    self.waiting |= self._open
                elif self.waiting and now >= self._due:
                    self._writing, futures = list(self.waiting), self._next
                    self.waiting, self._next = {}, []
                    return self._writing, futures
                else:
                    self._changed.wait(
                        (min(self._due, heartbeat) if self.waiting else heartbeat) - now
                    )

    def _write(self, store: Database, journals: list[Journal]) -> None:
        writes = {}
        for journal in journals:
            try:
                writes[journal] = journal.prepare_write()
            except Exception as error:
                # No value in a run may crash this thread, which all runs share.
                journal.fail(StoreError(f"{type(error).__name__}: {error}"))
        try:
            with store.writing(self._key) as db:
                kept = {each: write for each, write in writes.items() if each.put(db, write.row)}
                runs.add_blobs(db, {k: v for each in kept.values() for k, v in each.blobs.items()})
                for write in kept.values():
                    if write.entries:
                        runs.append(db, write.row, write.entries, write.blobs)
        except Exception as error:
            for journal in writes:
                journal.fail(error)
        else:
            with suppress(StoreError):  # What such a record has so far was not deleted.
                runs.delete_in_batches(store, [each.row.id for each in writes if each.is_unwanted])
            for journal, write in writes.items():
                journal.committed(write, is_kept=journal in kept)

    def _expire(self, store: Database) -> None:
        """Delete expired records, a few at a time, since runs may be waiting to write."""
        count = 0
        with suppress(StoreError):
            count = delete_expired(store, _EXPIRED_AT_ONCE)
        self._next_expiry = time.monotonic() + (_EXPIRY_SECONDS if count < _EXPIRED_AT_ONCE else 0)


def delete_expired(store: Database, most: int) -> int:
    with store.reading() as db:
        ids = runs.expired(db, time.time(), most)
    if not ids:
        return 0
    count = runs.delete_in_batches(store, ids)
    with suppress(StoreError):
        store.scrub(thoroughly=False)
    return count


_writers: dict[int, _Writer] = {}  # By process id, since a forked child has no threads.
_guard = threading.Lock()


def wait_for_delayed() -> None:
    """Block until no ended run of this process has a record that is waiting for a busy store."""
    writer = _writers.get(os.getpid())
    if writer and (journal := writer.delayed()):
        log.warning("waiting for %s, to record a run; Ctrl-C gives the record up", journal.store)
        while journal := writer.delayed():
            writer.next_write(journal).result()


def _writer(process: int) -> _Writer:
    with _guard:
        if process not in _writers:
            _writers[process] = _Writer()
        return _writers[process]
