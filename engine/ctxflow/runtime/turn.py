"""A run's dealings with the store: what it starts from, and what it saves if it is done."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from ctxflow.context.instance import Instance, open_instance
from ctxflow.context.remembering import Keepsake, keepsake, recall_inputs
from ctxflow.errors import StoreError
from ctxflow.graph.ahead import slots_ahead, steady_inputs
from ctxflow.language.spec import ConversationSpec, FlowSpec
from ctxflow.runtime.effects import Effects
from ctxflow.runtime.inputs import check_inputs
from ctxflow.runtime.state import RunState
from ctxflow.store import entries, inputs, jobs, notes, turns, users
from ctxflow.store.database import Connection, database
from ctxflow.store.records import Audience, Note, Reader, Turn
from ctxflow.templates.printing import printed
from ctxflow.threads import engine_threads
from ctxflow.values import FrozenDict


async def begin_turn(
    flow: FlowSpec, reader: Reader, given: Mapping[str, Any], effects: Effects, *, dry_run: bool
) -> "TurnInProgress":
    remembers = any(spec.remember for spec in flow.inputs.values())
    in_session = bool(reader.session and (flow.conversation or remembers))
    writes = not dry_run and (in_session or any(step.publish for step in flow.steps.values()))
    begin = partial(TurnInProgress, flow, reader, given, effects.now(), writes=writes)
    return await engine_threads.run(begin) if writes or database().exists else begin()


class TurnInProgress:
    def __init__(
        self, flow: FlowSpec, reader: Reader, given: Mapping[str, Any], now: float, *, writes: bool
    ) -> None:
        self._flow = flow
        self._reader = reader
        self.writes = writes
        self.has_jobs = False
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

    def save(self, run: RunState, output: Any) -> None:
        """The turn, the notes, the remembered inputs and the jobs, in one transaction."""
        user, session, conversation = (
            self._reader.user,
            self._reader.session,
            self._flow.conversation,
        )
        with self.instance.store.writing() as db:
            if users.was_deleted(db, user, session, self.instance.snapshot):
                run.stream.notice("nothing was saved: the conversation was deleted during the run")
                return
            now = run.effects.now()
            at = datetime.fromtimestamp(now).astimezone().isoformat()
            expires = _expiry(now, conversation.retention if conversation else None)
            changed = [notes.put(db, user, note) for note in self._notes(run, at, expires)]
            for kept in self._keepsakes.values():
                record = replace(
                    kept.record, value=run.masker.value(kept.record.value), expires=expires
                )
                inputs.put(db, user, record, kept.content)
            if conversation and session:
                audience = self._audience(conversation.public)
                # Not before the session's last turn, even if the clock has been set back.
                moment = max(now, turns.latest_moment(db, user, session) or now)
                blank = Turn(run.id, session, "", "", at, moment, audience, expires=expires)
                self._save_exchange(db, run, conversation, blank, output)
            if any(changed) or self._keepsakes or (conversation and session):
                users.advance(db, user)

    def _save_exchange(
        self,
        db: Connection,
        run: RunState,
        conversation: ConversationSpec,
        blank: Turn,
        output: Any,
    ) -> None:
        reply = output[conversation.output.text] if conversation.output else output
        user, saved = self._reader.user, []
        for role, words in (("user", self.inputs[conversation.input.text]), ("assistant", reply)):
            content = run.masker.text(printed(words))
            saved.append(
                turns.add(
                    db, user, replace(blank, id=f"{run.id}-{role}", role=role, content=content)
                )
            )
            entries.add_turn(db, user, saved[-1])
        steady = run.masker.value(FrozenDict({name: self.inputs[name] for name in self._steady}))
        details = {"models": run.request.chooser.picked, "inputs": steady}
        kinds = [jobs.SLOTS] if slots_ahead(run.dag) else []
        kinds += [jobs.FACTS] if conversation.memory and saved[0].content.strip() else []
        for kind in kinds:
            jobs.add(db, user, self._flow.name, kind, saved[0], details)
        self.has_jobs = bool(kinds)

    def _notes(self, run: RunState, at: str, expires: float | None) -> Iterator[Note]:
        session, published = self._reader.session or "", {}
        for step in self._flow.steps.values():
            spec = step.publish
            if spec and run.status(step.id) == "done" and (session or not spec.for_session_only):
                value = run.scheduler.outcomes[step.id].value.value.fields[spec.field]
                if value is None:
                    run.stream.notice(
                        f"{step.label} published nothing: its reply has no {spec.field}"
                    )
                    continue
                audience, only = self._audience(spec.public), spec.for_session_only
                published[spec.name.text, only] = Note(
                    spec.name.text, value, session, only, audience, at, expires
                )
        yield from published.values()

    def _audience(self, public: bool) -> Audience:
        return Audience(self._flow.agent, self._reader.client, public)


def _expiry(now: float, retention: float | None) -> float | None:
    """Rounded up, so that turns expire in batches: each batch costs the session its summary."""
    if retention is None:
        return None
    grain = min(retention / 10, 86400)
    return math.ceil((now + retention) / grain) * grain
