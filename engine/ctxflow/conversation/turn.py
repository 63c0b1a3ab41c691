"""Loads what a run needs from the store, and saves the run's turn."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ctxflow.concurrency import clock
from ctxflow.concurrency.threads import engine_threads, writer_threads
from ctxflow.conversation.exchange import exchange_of
from ctxflow.data.home import home
from ctxflow.data.timezones import time_in
from ctxflow.data.values import FrozenDict, Text, thaw
from ctxflow.errors import StoreError
from ctxflow.graph.ahead import prefetchable_slots, stable_inputs
from ctxflow.graph.dag import Dag
from ctxflow.language.spec import FlowSpec, SlotSpec, TaskSpec
from ctxflow.memory.session_inputs import SessionInput, read_session_input, stored_inputs
from ctxflow.memory.snapshot import MemorySnapshot, before_question, open_snapshot
from ctxflow.runtime.frame import Frame
from ctxflow.runtime.inputs import check_inputs
from ctxflow.runtime.prefill_timing import steps_to_prefill_for_next_turn
from ctxflow.store import entries, inputs, jobs, notes, turns, users
from ctxflow.store.connection import Connection
from ctxflow.store.database import database
from ctxflow.store.types import Audience, Note, Reader, Turn
from ctxflow.templates.printing import printed

if TYPE_CHECKING:
    from ctxflow.conversation.inference import InferredSession
    from ctxflow.journal.reader import Recording
    from ctxflow.search.analysis import Analysis


Infer = Callable[[Mapping[str, Any]], "InferredSession"]
"""Makes the inferred session of a run from its checked inputs."""


async def begin_turn(
    dag: Dag,
    reader: Reader,
    given: Mapping[str, Any],
    *,
    saves: bool,
    infer: Infer | None = None,
    remembered: Mapping[str, Any] | None = None,
) -> "TurnInProgress":
    """Begin a turn. `remembered` inputs are used in place of those that the session has now."""
    flows = [each.flow for each in dag.walk()]
    remembers = any(spec.remember for spec in dag.flow.inputs.values())
    in_session = bool(reader.session and (remembers or any(each.conversation for each in flows)))
    nodes = (node for each in flows for node in (*each.slots.values(), *each.steps.values()))
    writes = saves and (in_session or bool(infer) or any(node.publish for node in nodes))
    begin = partial(
        TurnInProgress,
        dag.flow,
        given=given,
        now=clock.now(),
        writes=writes,
        remembered=remembered or {},
    )
    if infer:
        return await _begin_inferred(partial(_infer, infer, dag.flow, given), begin)
    has_store = writes or database().exists
    return await engine_threads.run(partial(begin, reader)) if has_store else begin(reader)


def _infer(infer: Infer, flow: FlowSpec, given: Mapping[str, Any]) -> "InferredSession":
    """Check the inputs first, so that a bad request changes no session."""
    inputs = {n: spec for n, spec in flow.inputs.items() if n in given or not spec.remember}
    return infer(check_inputs(replace(flow, inputs=inputs), given))


async def _begin_inferred(
    infer: Callable[[], "InferredSession"], begin: Callable[..., "TurnInProgress"]
) -> "TurnInProgress":
    """Most requests continue a session as it is, and so need not queue behind other writers."""

    def look() -> "TurnInProgress | InferredSession":
        inferred = infer()
        return inferred if inferred.needs_writing() else begin(inferred.reader, inferred=inferred)

    found = await engine_threads.run(look)
    if isinstance(found, TurnInProgress):
        return found
    await writer_threads.run(partial(found.place, may_edit=True))
    return await engine_threads.run(partial(begin, found.reader, inferred=found))


class TurnInProgress:
    """One run's snapshot and checked inputs, and the means to save what the run produces."""

    def __init__(
        self,
        flow: FlowSpec,
        reader: Reader,
        *,
        given: Mapping[str, Any],
        now: float,
        writes: bool,
        remembered: Mapping[str, Any],
        inferred: "InferredSession | None" = None,
    ) -> None:
        self._reader = reader
        self._inferred = inferred
        self.writes = writes
        self.with_jobs: dict[Dag, None] = {}
        if writes and not database().exists:
            check_inputs(flow, given)
            # Create the store now, so that an unusable home is found before any model is called.
            with database().writing(reader.user):
                pass
        self.snapshot: MemorySnapshot = open_snapshot(reader, now)
        if writes and self.snapshot.error:
            raise StoreError(self.snapshot.error)
        if inferred:
            self.snapshot = replace(
                self.snapshot, hidden=inferred.earlier_tries(), replaced=inferred.changed_results
            )
        absent = {name: spec for name, spec in flow.inputs.items() if name not in given}
        checked = check_inputs(
            flow, {**stored_inputs(self.snapshot, absent), **remembered, **given}
        )
        if flow.conversation and flow.conversation.source and reader.session:
            question = printed(checked[flow.conversation.input.text])
            self.snapshot = before_question(self.snapshot, question)
        self._session_inputs: dict[str, SessionInput] = {
            name: read_session_input(self.snapshot, name, spec, checked[name])
            for name, spec in flow.inputs.items()
            if writes and reader.session and spec.remember and name in given
        }
        self.inputs = FrozenDict(
            checked | {name: k.value for name, k in self._session_inputs.items()}
        )
        self._stable = [
            n for n in stable_inputs(flow) if n in given and n not in self._session_inputs
        ]

    def resume_from(self, recording: "Recording") -> None:
        """Make a resumed run read history as of its first start, and save only once."""
        self.writes &= not any(each.ended.status == "done" for each in recording.attempts)
        if then := recording.attempts[0].start.snapshot:
            version = replace(self.snapshot.version, revision=then[0], last_turn=then[1])
            self.snapshot = replace(self.snapshot, version=version)

    def save(self, top: Frame, error: str | None = None) -> None:
        """Save the turns, notes, remembered inputs and jobs, in one transaction.

        A run that ended with an `error` saves no notes, and no turns of its sub-flows.
        """
        if top.run.stopped_at:
            return
        while not self._save_if_at_end(top, error):
            # Another request has added a turn meanwhile, so this one goes to a session of its own.
            assert self._inferred is not None
            self._inferred.place(may_edit=False)
            self._reader = self._inferred.reader
            top.run.stream.mark_cross_session()

    def _save_if_at_end(self, top: Frame, error: str | None) -> bool:
        """Return False, and save nothing, if an inferred session no longer ends where it did."""
        user, session, now = self._reader.user, self._reader.session, clock.now()
        frames = [top] if error else [*top.children_to_save, top]
        talking = [each for each in frames if session and _saves_turns(each)]
        exchanges = [(each, exchange_of(each, self._reader, now, error)) for each in talking]
        if self._inferred:
            own = exchanges[-1][1]
            own[-1] = replace(own[-1], match_key=self._inferred.key_for(own[-1].content))
        # Analyse before taking the write lock: it takes milliseconds, and other users would wait.
        analyses = {turn.id: entries.analyse_turn(turn) for _, new in exchanges for turn in new}
        with self.snapshot.store.writing(user) as db:
            if users.was_deleted(db, user, session, self.snapshot.version):
                top.stream.notice("nothing was saved: the conversation was deleted during the run")
                return True
            if session and exchanges and turns.by_id(db, user, session, exchanges[0][1][0].id):
                return True  # An earlier attempt has already saved this turn.
            if self._inferred and not self._inferred.is_at_end(db):
                return False
            published = [] if error else [n for frame in frames for n in self._notes(frame, now)]
            for note in published:
                notes.put(db, user, note)
            for remembered in self._session_inputs.values():
                value, expires = top.run.masker.value(remembered.record.value), top.flow.expiry(now)
                inputs.put(
                    db,
                    user,
                    replace(remembered.record, value=value, expires=expires),
                    remembered.content,
                )
            for frame, new in exchanges:
                self._queue(db, frame, self._save_exchange(db, new, analyses))
            if published or self._session_inputs or exchanges:
                users.advance(db, user)
            if self._session_inputs:
                with suppress(OSError):  # Another run may still be reading a recent one.
                    inputs.drop_unused_copies(db, home(), user, time.time() - 3600)
        return True

    def _save_exchange(
        self, db: Connection, new: list[Turn], analyses: Mapping[str, "Analysis | None"]
    ) -> Turn:
        """Store an exchange, and return the user's turn."""
        user = self._reader.user
        # The new turns must follow the session's last one, even if the clock has been set back.
        moment = max(new[0].moment, turns.latest_moment(db, user, new[0].session) or 0.0)
        saved = turns.add(db, user, [replace(each, moment=moment) for each in new])
        entries.add(db, user, ((each, analyses[each.id]) for each in saved))
        return saved[0]

    def _queue(self, db: Connection, frame: Frame, turn: Turn) -> None:
        flow, given = frame.flow, frame.inputs
        assert flow.conversation is not None
        names = stable_inputs(flow) if frame.parent else self._stable
        stable = frame.run.masker.value(FrozenDict({name: given[name] for name in names}))
        details: dict[str, Any] = {"models": frame.resolver.overrides, "inputs": stable}
        if steps_to_prefill_for_next_turn(frame):
            details["prefill"] = frame.run.id
        kinds = [jobs.SLOTS] if prefetchable_slots(frame.dag) or "prefill" in details else []
        if flow.conversation.memory and turn.content.strip():
            kinds.append(jobs.FACTS)
        for kind in kinds:
            jobs.add(db, self._reader.user, jobs.Queue(flow.name, flow.agent, kind), turn, details)
            self.with_jobs[frame.dag] = None

    def _notes(self, frame: Frame, now: float) -> Iterator[Note]:
        session = self._reader.session or ""
        for node in (*frame.flow.slots.values(), *frame.flow.steps.values()):
            spec, is_done = node.publish, frame.status(node.id) in ("done", "filled", "stale")
            if spec and is_done and (session or not spec.for_session_only):
                value = _published(node, frame.value(node.id))
                if value is None and spec.field:
                    frame.stream.notice(f"{node.label} published nothing: it has no {spec.field}")
                    continue
                yield Note(
                    *(spec.name.text, thaw(frame.run.masker.value(value)), session),
                    for_session_only=spec.for_session_only,
                    audience=Audience(frame.flow.agent, self._reader.client, spec.public),
                    at=time_in(frame.run.zone, now).isoformat(),
                    expires=frame.flow.expiry(now),
                )


def _saves_turns(frame: Frame) -> bool:
    return bool(
        frame.flow.conversation and not frame.flow.conversation.source and not frame.dag.outer
    )


def _published(node: TaskSpec, value: Any) -> Any:
    assert node.publish is not None
    if node.publish.field is None:
        return value if isinstance(node, SlotSpec) else str(value)
    fields = value.fields if isinstance(value, Text) else value
    return fields.get(node.publish.field) if isinstance(fields, Mapping) else None
