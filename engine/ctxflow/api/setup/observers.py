"""Attaches the journal and the tracer to a run."""

import math
import os
import time
from functools import partial

from ctxflow.api.setup.options import Compiled, Launch
from ctxflow.concurrency.threads import engine_threads
from ctxflow.data.durations import parse_duration
from ctxflow.data.values import FrozenDict
from ctxflow.errors import InputError, StoreError
from ctxflow.journal.entries import Heading
from ctxflow.journal.writer import Journal
from ctxflow.runtime.inputs import given_inputs
from ctxflow.runtime.run_state import RunState
from ctxflow.store import runs, users
from ctxflow.store.database import Database, run_records
from ctxflow.store.leases import new_holder


async def observe(run: RunState, compiled: Compiled, launch: Launch) -> None:
    """Raises InputError if somebody else has just resumed the run."""
    if launch.is_live and os.environ.get("CTXFLOW_OTEL", "").lower() in ("1", "true"):
        from ctxflow.journal.tracing import tracer_for

        run.stream.tracer = tracer_for(run.flow.name, run.redactor)
    if launch.record and not launch.dry_run:
        await _open_journal(run, compiled, launch)


async def _open_journal(run: RunState, compiled: Compiled, launch: Launch) -> None:
    earlier, now, store = launch.earlier, time.time(), run_records()
    if earlier and earlier.row.id == run.id:
        again = {"holder": new_holder(), "seen": now, "attempt": earlier.row.attempt + 1}
        row = earlier.row._replace(status="running", **again)  # type: ignore[arg-type]
        await engine_threads.run(partial(_claim, store, row, earlier.row.holder))
    elif kept := _seconds_kept(run):
        flow, request = run.flow, run.request
        expires = min(now + kept, flow.expiry(now) or math.inf)
        row = runs.Row(
            *(run.id, request.user, request.session, flow.name, os.path.realpath(flow.file)),
            replay_of=earlier.row.id if earlier else None,
            started=now,
            expires=min(expires, earlier.row.expires) if earlier else expires,
            holder=new_holder(),
            seen=now,
            crosses=earlier.row.crosses if earlier else 0,
        )
    else:
        return
    run.stream.journal = Journal(store, row, run.redactor, partial(_is_wanted, run))
    run.stream.note(_heading(run, compiled, launch, now))


def _seconds_kept(run: RunState) -> float:
    written = os.environ.get("CTXFLOW_KEEP_RUNS", "").strip()
    try:
        if written:
            return 0.0 if written == "0" else parse_duration(written)
    except ValueError:
        raise InputError("CTXFLOW_KEEP_RUNS must be a duration, such as 30d, or 0") from None
    return run.request.resolver.settings.keep_runs


def _claim(store: Database, row: runs.Row, holder: str) -> None:
    with store.writing() as db:
        if not runs.update(db, row, holder):
            raise InputError(f"run {row.id} has just been resumed or deleted by another process")


def _heading(run: RunState, compiled: Compiled, launch: Launch, now: float) -> Heading:
    request, flow = run.request, run.flow
    snapshot = request.instance and request.instance.snapshot
    return Heading(
        at_ms=0.0,
        file=str(flow.file),
        workspace=str(flow.workspace),
        hash=compiled.hash,
        shape=compiled.shape,
        client=request.client,
        began=now,
        now=run.now.isoformat(),
        origin=request.origin or run.id,
        given=FrozenDict({n: request.inputs[n] for n in given_inputs(launch.inputs, flow)}),
        picked=request.resolver.picked,
        usual_model=request.resolver.usual,
        snapshot=(snapshot.revision, snapshot.last_turn) if snapshot else (),
        confined=flow.is_confined,
    )


def _is_wanted(run: RunState, crosses: bool) -> bool:
    instance, request = run.request.instance, run.request
    if instance is None or instance.fault:
        return True
    try:
        with instance.store.reading() as db:
            if crosses:
                return users.snapshot(db, request.user).generation == instance.snapshot.generation
            return not users.was_deleted(db, request.user, request.session, instance.snapshot)
    except StoreError:
        return False
