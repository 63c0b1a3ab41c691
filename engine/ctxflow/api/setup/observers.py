"""Attaches the journal and the tracer to a run."""

import os
import time
from functools import partial
from typing import TYPE_CHECKING

from ctxflow.api.setup.compiled import CompiledFlow
from ctxflow.concurrency.threads import writer_threads
from ctxflow.data.values import FrozenDict
from ctxflow.errors import InputError, NotReadyError, StoreError
from ctxflow.journal.entries import AttemptStarted
from ctxflow.journal.retention import expiry_of, keep_seconds
from ctxflow.journal.writer import Journal
from ctxflow.runtime.frame import Frame
from ctxflow.runtime.inputs import given_inputs
from ctxflow.store import runs, users
from ctxflow.store.database import run_records
from ctxflow.store.leases import new_holder

if TYPE_CHECKING:
    from ctxflow.memory.snapshot import MemorySnapshot


async def attach_observers(frame: Frame, compiled: CompiledFlow) -> None:
    """Start tracing and recording a run. Raises InputError if another process just resumed it."""
    run, config = frame.run, frame.run.config
    if config.has_side_effects and os.environ.get("CTXFLOW_OTEL", "").lower() in ("1", "true"):
        from ctxflow.journal.tracing import tracer_for

        run.stream.tracer = tracer_for(frame.flow.name, run.redactor)
    if config.record and not config.dry_run:
        await _open_journal(frame, compiled)


async def _open_journal(frame: Frame, compiled: CompiledFlow) -> None:
    run, flow, now, store = frame.run, frame.flow, time.time(), run_records()
    resumption, seconds = run.config.resumption, keep_seconds(frame.resolver.settings.keep_runs)
    earlier = resumption.recording if resumption else None
    resumed = earlier.row if earlier and earlier.row.id == run.id else None
    latest = flow.expiry(resumed.started if resumed else now) or runs.NEVER
    has_waited = bool(resumed and resumed.status == "waiting")
    expiry = partial(expiry_of, seconds=seconds, latest=latest, has_waited=has_waited)
    if resumption and resumed:
        from ctxflow.journal.waiting import claim

        again = {"holder": new_holder(), "seen": now, "attempt": resumed.attempt + 1}
        row = resumed._replace(status="running", **again)  # type: ignore[arg-type]
        row, answers = row._replace(expires=expiry(row)), resumption.answers or ()
        if not await writer_threads.run(partial(claim, store, resumed, row, answers, run.redactor)):
            kind = InputError if resumption.answers is None else NotReadyError
            raise kind(f"run {row.id} has just been resumed or deleted by another process")
    elif seconds:
        expires = min(now + seconds, latest)
        row = runs.Row(
            *(run.id, run.user, run.config.session, flow.name, os.path.realpath(flow.file)),
            replay_of=earlier.row.id if earlier else None,
            started=now,
            expires=min(expires, earlier.row.expires) if earlier else expires,
            holder=new_holder(),
            seen=now,
            crosses=earlier.row.crosses if earlier else int(run.stream.crosses),
        )
    else:
        return
    is_wanted = partial(_is_wanted, run.opened_snapshot)
    run.stream.journal = Journal(store, row, run.redactor, is_wanted, expiry)
    run.stream.record(attempt_started(frame, compiled, now))


def attempt_started(frame: Frame, compiled: CompiledFlow, now: float) -> AttemptStarted:
    """Return the entry with which a run's record begins."""
    run, flow = frame.run, frame.flow
    version = run.opened_snapshot and run.opened_snapshot.version
    return AttemptStarted(
        at_ms=0.0,
        file=str(flow.file),
        workspace=str(flow.workspace),
        hash=compiled.hash,
        shape=compiled.shape,
        client=run.config.client,
        began=now,
        now=run.now.isoformat(),
        origin=run.origin,
        given=FrozenDict({n: frame.inputs[n] for n in given_inputs(run.config.inputs, flow)}),
        overrides=frame.resolver.overrides,
        default_model=frame.resolver.default_model,
        snapshot=(version.revision, version.last_turn) if version else (),
        confined=flow.is_confined,
        timezone=run.config.timezone,
        holds_prefix=run.holds_prefix,
        is_trial=run.config.trial is not None,
        approvals_wait=run.config.approvals_wait,
    )


def _is_wanted(snapshot: "MemorySnapshot | None", crosses: bool) -> bool:
    """Return whether the context that the run has read still exists, so it may be recorded."""
    if snapshot is None or snapshot.error:
        return True
    user, session = snapshot.reader.user, snapshot.reader.session
    try:
        with snapshot.store.reading() as db:
            if crosses:
                return not users.was_any_removed(db, user, snapshot.version)
            return not users.was_revised(db, user, session, snapshot.version)
    except StoreError:
        return False
