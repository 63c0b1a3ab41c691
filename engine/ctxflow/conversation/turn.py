"""A run's dealings with the store: what it starts from, and what it saves if it is done."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from ctxflow.concurrency.threads import engine_threads
from ctxflow.data.values import FrozenDict, Text, thaw
from ctxflow.errors import StoreError
from ctxflow.graph.ahead import slots_ahead, steady_inputs
from ctxflow.graph.dag import Dag
from ctxflow.language.spec import FlowSpec, SlotSpec, WorkerSpec
from ctxflow.memory.session_inputs import Keepsake, keepsake, recall_inputs
from ctxflow.memory.snapshot import Instance, open_instance
from ctxflow.runtime.effects import Effects
from ctxflow.runtime.inputs import check_inputs
from ctxflow.runtime.run_state import RunState
from ctxflow.store import entries, inputs, jobs, notes, turns, users
from ctxflow.store.database import Connection, database
from ctxflow.store.types import Audience, Note, Reader, Turn
from ctxflow.templates.printing import printed

if TYPE_CHECKING:
    from ctxflow.journal.reader import Recording
    from ctxflow.search.analysis import Analysis


async def begin_turn(
    dag: Dag, reader: Reader, given: Mapping[str, Any], effects: Effects, *, saves: bool
) -> "TurnInProgress":
    flows = [each.flow for each in dag.walk()]
    remembers = any(spec.remember for spec in dag.flow.inputs.values())
    in_session = bool(reader.session and (remembers or any(each.conversation for each in flows)))
    nodes = (node for each in flows for node in (*each.slots.values(), *each.steps.values()))
    writes = saves and (in_session or any(node.publish for node in nodes))
    begin = partial(TurnInProgress, dag.flow, reader, given, effects.now(), writes=writes)
    return await engine_threads.run(begin) if writes or database().exists else begin()


class TurnInProgress:
    def __init__(
        self, flow: FlowSpec, reader: Reader, given: Mapping[str, Any], now: float, *, writes: bool
    ) -> None:
        self._reader = reader
        self.writes = writes
        self.with_jobs: dict[Dag, None] = {}
        if writes and not database().exists:
            check_inputs(flow, given)
            with database().writing():  # So that a faulty home is found before any spending.
                pass
        self.instance: Instance = open_instance(reader, now)
        if writes and self.instance.fault:
            raise StoreError(self.instance.fault)
        absent = {name: spec for name, spec in flow.inputs.items() if name not in given}
        checked = check_inputs(flow, {**recall_inputs(self.instance, absent), **given})
        self._keepsakes: dict[str, Keepsake] = {
            name: keepsake(self.instance, name, spec, checked[name])
            for name, spec in flow.inputs.items()
            if writes and reader.session and spec.remember and name in given
        }
        self.inputs = FrozenDict(checked | {name: k.value for name, k in self._keepsakes.items()})
        self._steady = [n for n in steady_inputs(flow) if n in given and n not in self._keepsakes]

    def go_back(self, earlier: "Recording") -> None:
        """A resumed run reads history as of its first start, and saves only once."""
        self.writes &= not any(each.ended.status == "done" for each in earlier.attempts)
        if then := earlier.attempts[0].heading.snapshot:
            snapshot = replace(self.instance.snapshot, revision=then[0], last_turn=then[1])
            self.instance = replace(self.instance, snapshot=snapshot)

    def save(self, run: RunState, output: Any) -> None:
        """The turns, the notes, the remembered inputs and the jobs, in one transaction."""
        user, session = self._reader.user, self._reader.session
        frames = [*run.to_save, (run, output)]
        talks = [(f, _exchange(f, out)) for f, out in frames if session and _saves_turns(f)]
        now = run.effects.now()
        # The analysis takes milliseconds, for which other users should not wait.
        analyses = {
            text: entries.analyse_text(text, datetime.fromtimestamp(now).date())
            for _, said in talks
            for text in said.values()
        }
        with self.instance.store.writing() as db:
            if users.was_deleted(db, user, session, self.instance.snapshot):
                run.stream.notice("nothing was saved: the conversation was deleted during the run")
                return
            if session and talks and turns.named(db, user, session, _turn_id(talks[0][0], "user")):
                return  # An earlier attempt got this far.
            published = [note for frame, _ in frames for note in self._notes(frame, now)]
            for note in published:
                notes.put(db, user, note)
            for kept in self._keepsakes.values():
                value, expires = run.masker.value(kept.record.value), run.flow.expiry(now)
                inputs.put(
                    db, user, replace(kept.record, value=value, expires=expires), kept.content
                )
            for frame, said in talks:
                self._queue(db, frame, self._save_exchange(db, frame, said, analyses, now))
            if published or self._keepsakes or talks:
                users.advance(db, user)
            if self._keepsakes:
                with suppress(OSError):  # Another run may still be reading a recent one.
                    inputs.drop_unused_copies(db, user, older_than=3600)

    def _save_exchange(
        self,
        db: Connection,
        run: RunState,
        said: Mapping[str, str],
        analyses: Mapping[str, "Analysis | None"],
        now: float,
    ) -> Turn:
        """Store what each role said, and return the user's turn."""
        user, session, conversation = self._reader.user, self._reader.session, run.flow.conversation
        assert session and conversation
        # Not before the session's last turn, even if the clock has been set back.
        moment = max(now, turns.latest_moment(db, user, session) or now)
        audience = Audience(run.flow.agent, self._reader.client, conversation.public)
        blank = Turn(
            "", session, "", "", _time(now), moment, audience, expires=run.flow.expiry(now)
        )
        saved = []
        for role, content in said.items():
            turn = replace(blank, id=_turn_id(run, role), role=role, content=content)
            saved.append(turns.add(db, user, turn))
            entries.add(db, user, saved[-1], analyses[content])
        return saved[0]

    def _queue(self, db: Connection, run: RunState, turn: Turn) -> None:
        flow, given = run.flow, run.request.inputs
        assert flow.conversation is not None
        names = steady_inputs(flow) if run.caller else self._steady
        steady = run.masker.value(FrozenDict({name: given[name] for name in names}))
        details = {"models": run.request.resolver.picked, "inputs": steady}
        kinds = [jobs.SLOTS] if slots_ahead(run.dag) else []
        kinds += [jobs.FACTS] if flow.conversation.memory and turn.content.strip() else []
        for kind in kinds:
            jobs.add(db, self._reader.user, jobs.Queue(flow.name, flow.agent, kind), turn, details)
            self.with_jobs[run.dag] = None

    def _notes(self, run: RunState, now: float) -> Iterator[Note]:
        session = self._reader.session or ""
        for node in (*run.flow.slots.values(), *run.flow.steps.values()):
            spec, is_done = node.publish, run.status(node.id) in ("done", "filled", "stale")
            if spec and is_done and (session or not spec.for_session_only):
                value = _published(node, run.scheduler.outcomes[node.id].value.value)
                if value is None and spec.field:
                    run.stream.notice(f"{node.label} published nothing: it has no {spec.field}")
                    continue
                yield Note(
                    *(spec.name.text, thaw(run.masker.value(value)), session),
                    for_session_only=spec.for_session_only,
                    audience=Audience(run.flow.agent, self._reader.client, spec.public),
                    at=_time(now),
                    expires=run.flow.expiry(now),
                )


def _exchange(run: RunState, output: Any) -> dict[str, str]:
    """Return the texts of a conversation's two turns, by role."""
    conversation = run.flow.conversation
    assert conversation is not None
    said = {
        "user": run.request.inputs[conversation.input.text],
        "assistant": output[conversation.output.text] if conversation.output else output,
    }
    return {role: run.masker.text(printed(words)) for role, words in said.items()}


def _saves_turns(run: RunState) -> bool:
    return bool(run.flow.conversation and not run.flow.conversation.source and not run.dag.outer)


def _turn_id(run: RunState, role: str) -> str:
    return "-".join(filter(None, (run.id, run.stream.path, role)))


def _published(node: WorkerSpec, value: Any) -> Any:
    assert node.publish is not None
    if node.publish.field is None:
        return value if isinstance(node, SlotSpec) else str(value)
    fields = value.fields if isinstance(value, Text) else value
    return fields.get(node.publish.field) if isinstance(fields, Mapping) else None


def _time(now: float) -> str:
    return datetime.fromtimestamp(now).astimezone().isoformat()
