"""Loads a recorded run from the store."""

import json
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from ctxflow import events
from ctxflow.data.messages import Attachment
from ctxflow.data.values import thaw
from ctxflow.errors import InputError
from ctxflow.events.result import Result
from ctxflow.journal.codec import Decoder
from ctxflow.journal.entries import (
    AttachmentRead,
    AttemptEnded,
    AttemptStarted,
    OptionalReads,
    RequestDigest,
)
from ctxflow.journal.shape import generic_path, parent_of
from ctxflow.store import runs
from ctxflow.store.connection import Connection, Database

E = TypeVar("E", bound=events.Event)

LAST = "last"


@dataclass(frozen=True, slots=True)
class Entry:
    """A recorded event, with the digest of the request that it answers."""

    event: events.Event
    key: str
    is_masked: bool
    """Whether a credential was masked in it."""


@dataclass
class Attempt:
    """The first try at a run, or a resumption."""

    entries: list[Entry] = field(default_factory=list)

    def attachments(self) -> dict[tuple[str, str] | str, Attachment]:
        """Return the pictures and PDFs with their contents, by step and path and also by digest."""
        return {
            key: Attachment(each.attachment, base64=each.base64)
            for each in self.events_of(AttachmentRead)
            for key in ((each.step, each.path), each.attachment["digest"])
        }

    def events_of(self, kind: type[E]) -> Iterator[E]:
        return (entry.event for entry in self.entries if isinstance(entry.event, kind))

    @cached_property
    def start(self) -> AttemptStarted:
        return next(self.events_of(AttemptStarted))

    @cached_property
    def inputs(self) -> Mapping[str, Any]:
        """Every input's value, whether it was given, remembered or a default."""
        return next((each.inputs for each in self.events_of(events.RunStarted)), {})

    @cached_property
    def ended(self) -> AttemptEnded:
        killed = AttemptEnded(self.entries[-1].event.at_ms, "interrupted", None, "interrupted")
        return [killed, *self.events_of(AttemptEnded)][-1]  # Cancelling a waiting run adds one.

    @property
    def has_questions(self) -> bool:
        return any(self.events_of(events.QuestionAsked))

    @cached_property
    def finished(self) -> dict[str, events.NodeFinished]:
        return {event.node: event for event in self.events_of(events.NodeFinished)}

    @cached_property
    def nodes(self) -> dict[str, None]:
        """The paths of the attempt's nodes, as an ordered set."""
        begun = (*self.events_of(events.RunStarted), *self.events_of(events.NodesAdded))
        return {node: None for event in begun for node in event.nodes}  # type: ignore[attr-defined]

    @cached_property
    def views(self) -> dict[tuple[str, str], dict[str, str]]:
        """The status of each optional source, by the reader and phase that read it."""
        found: dict[tuple[str, str], dict[str, str]] = {}
        for event in self.events_of(OptionalReads):
            found.setdefault((event.reader, event.phase), {}).update(event.found)
        return found

    def shape(self, path: str) -> Any:
        return self.start.shape.get(generic_path(path))

    def parent(self, path: str) -> str | None:
        """Return the step that a node runs inside, which for a node of a round is the loop."""
        parent = parent_of(path)
        return parent if parent is None or parent in self.nodes else parent_of(parent)

    def upstream(self, node: str) -> set[str]:
        """Return every node that this one depends on, and the `repeat` loops that it is in."""
        found, pending = set[str](), [node]
        while pending:
            shape = self.shape(each := pending.pop()) or {"reads": (), "needs": ()}
            sources = {self.resolve(each, source) for source in (*shape["reads"], *shape["needs"])}
            pending += sources - found
            found |= sources
            if parent := parent_of(each):
                if parent not in found:
                    pending.append(parent)
                if (self.shape(parent) or {}).get("kind") == "repeat":
                    found.add(parent)
        return found

    def resolve(self, reader: str, source: str) -> str:
        """Return the path of what `reader` calls `source`, in its frame or an outer one."""
        group, _, name = source.partition(".")
        frame = reader.partition(".")[2]
        if reader.startswith("output."):
            frame += "/"
        while "/" in frame:
            frame = frame.rpartition("/")[0]
            if (path := f"{group}.{frame}/{name}") in self.nodes:
                return path
        return source


@dataclass(frozen=True)
class Recording:
    """A recorded run, with all of its attempts."""

    row: runs.Row
    attempts: list[Attempt]

    @property
    def last(self) -> Attempt:
        return self.attempts[-1]

    @property
    def status(self) -> str:
        return self.row.status_at(time.time())

    @property
    def last_waiting(self) -> Attempt | None:
        """The latest attempt that waited for a person, unless the run has failed or ended since."""
        ended = (each for each in self.attempts[::-1] if each.ended.status != "interrupted")
        latest = next(ended, None)
        return latest if latest and latest.ended.status == "waiting" else None

    def result(self, attempt: Attempt) -> Result:
        ended = attempt.ended
        history = tuple(attempt.events_of(events.Event))
        return Result(self.row.id, ended.status, thaw(ended.output), ended.error, history)


def find_row(db: Connection, run_id: str, user: str | None = None) -> runs.Row:
    """Find a run by a prefix of its id, or the latest run if the id is `last`."""
    found = []
    if run_id == LAST or re.fullmatch("[0-9a-f]+", str(run_id)):
        found = runs.find(db, {"owner": user}, 2, "" if run_id == LAST else run_id)
    if not found or found[0].expires <= time.time():
        raise InputError(
            f"there is no record of a run `{run_id}`; `ctxflow runs list` shows the records"
        )
    if len(found) > 1 and run_id != LAST:
        raise InputError(f"several runs begin with `{run_id}`; give more of the id")
    return found[0]


def load(store: Database, run_id: str, user: str | None = None) -> Recording:
    with store.reading() as db:
        return read(db, find_row(db, run_id, user))


def read(db: Connection, row: runs.Row) -> Recording:
    decoder, attempts, key = Decoder(runs.blobs(db, row.id)), dict[int, Attempt](), ""
    try:
        for number, entries in runs.journal(db, row.id):
            for data in json.loads(entries):
                event = decoder.event(data)
                if isinstance(event, RequestDigest):
                    key = event.key
                else:
                    entry = Entry(event, key, "masked" in data)
                    attempts.setdefault(number, Attempt()).entries.append(entry)
                    key = ""
        begun = [
            each for each in attempts.values() if next(each.events_of(events.RunStarted), None)
        ]
        begun[0].start  # noqa: B018  (it raises if there is none)
    except (ValueError, LookupError, TypeError, StopIteration):
        raise InputError(
            f"the record of run {row.id} is damaged; `ctxflow runs prune {row.id}` removes it"
        ) from None
    return Recording(row, begun)
