"""Filling a slot."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ctxflow import events
from ctxflow.cache import singleflight
from ctxflow.cache.fingerprints import FileWatch
from ctxflow.concurrency.deadlines import within
from ctxflow.data.durations import format_duration
from ctxflow.errors import CtxflowError, ProducerError
from ctxflow.language.spec import SlotSpec
from ctxflow.plugins.call import Call
from ctxflow.plugins.outside import OUTSIDE
from ctxflow.runtime.nodes.prompt import capped_now, within_cap
from ctxflow.runtime.plugin_calls.cache_key import call_identity, given_files
from ctxflow.runtime.plugin_calls.confinement import confinement_of
from ctxflow.runtime.plugin_calls.run_context import NeedsModel, run_context
from ctxflow.runtime.replay import as_outcome, past_for
from ctxflow.runtime.run_state import RunState
from ctxflow.runtime.views import done
from ctxflow.scheduler.plan import Outcome
from ctxflow.scheduler.scheduler import Job
from ctxflow.templates.environment import Placeholder
from ctxflow.templates.template import evaluate_all

if TYPE_CHECKING:
    from ctxflow.cache.disk import Entry


def start_slot(run: RunState, slot: SlotSpec) -> Outcome | Job:
    view, dry_run = run.view(slot), run.request.dry_run
    run.commit(slot, view)
    if dry_run and view.lacks([slot.arguments, slot.value]):
        return done(Placeholder(f"<{slot.label}, which depends on what a dry run lacks>"))
    if slot.producer is None:
        return within_cap(run, slot, done(evaluate_all(slot.value, view.scope)))
    if dry_run:
        _check_secrets(run, slot)
    filling = _Filling(run, slot, evaluate_all(slot.arguments, view.scope))
    return (run.has_keys and filling.from_past()) or within_cap(run, slot, filling.start())


def _check_secrets(run: RunState, slot: SlotSpec) -> None:
    """Only a dry run gets this far without them."""
    for reference in slot.body_references():
        if reference.root == "secrets" and reference.path[0] not in run.request.secrets:
            raise ProducerError(f"set the secret {reference.path[0]} in the environment")


class _Filling:
    def __init__(self, run: RunState, slot: SlotSpec, arguments: Mapping[str, Any]) -> None:
        assert slot.producer is not None
        self._run = run
        self._slot = slot
        self._producer = slot.producer
        self._arguments = arguments
        self._warnings: list[str] = []
        self._confinement = confinement_of(run, slot.producer, slot.arguments)
        if self._confinement:  # Before the cache would read them.
            for path in given_files(run, slot.producer, arguments):
                self._confinement.check_path(Path(path))

    def from_past(self) -> Outcome | None:
        run, slot, producer = self._run, self._slot, self._producer
        asked = producer.name, producer.own_digest, self._arguments, slot.max_tokens
        key = run.keys[slot.id] = run.redactor.digest(*asked)
        if past := past_for(run, slot.id):
            files = given_files(run, producer, self._arguments)
            if kept := past.slot(run.stream.place(slot.id), key, files):
                outcome = as_outcome(kept)
                return capped_now(run, slot, outcome) if outcome.value else outcome
        return None

    def start(self) -> Outcome | Job:
        if not (self._slot.cache or self._run.request.shared):
            return self._fill
        identity = partial(call_identity, self._run, self._producer, self._arguments)
        cached = self._run.cached(self._slot, identity()) if self._slot.cache else None
        if self._slot.takes_context and (cached or self._run.request.shared):
            self._run.stream.crosses_sessions()  # Whoever made the value may have.
        if cached is None:
            return self._shared(identity) or self._fill
        dry_run = self._run.request.dry_run
        if hit := cached.look_up():
            if hit.stale and not dry_run:
                cached.refresh(self._make_entry, partial(self._run.refresh_failed, self._slot))
            return self._from_entry(hit.entry, cached=True, stale=hit.stale)
        if dry_run and self._producer.signature.context_name:
            return self._fill  # What it makes without its models must not reach a real run.
        # Begun here, so that it goes on even if the run ends before the job's first turn.
        return partial(self._fill_shared, cached.begin(self._make_entry))

    def _shared(self, identity: Callable[[], object]) -> Outcome | Job | None:
        """What has `needs`, or is refilled in each round, may read what this row has changed."""
        run, slot = self._run, self._slot
        if run.request.shared is None or slot.needs or run.dag.outer:
            return None
        task = run.request.shared.filling(identity(), partial(self._make_entry, watches=False))
        return self._from_entry(task.result()) if task.done() else partial(self._fill_shared, task)

    async def _fill(self) -> Outcome:
        return done(await self._produce())

    async def _fill_shared(self, flight: "asyncio.Task[Entry]") -> Outcome:
        return self._from_entry(await singleflight.wait_for(flight))

    def _from_entry(self, entry: "Entry", **details: bool) -> Outcome:
        for warning in entry.warnings:
            self._say(warning)
        return done(self._run.masker.value(entry.value), **details)

    async def _make_entry(self, *, watches: bool = True) -> "Entry":
        from ctxflow.cache.disk import Entry

        if not watches:
            return Entry(await self._produce(), self._run.effects.now(), {}, tuple(self._warnings))
        watch = FileWatch(given_files(self._run, self._producer, self._arguments))
        value = await self._produce(watch.saw)
        return Entry(value, self._run.effects.now(), watch.sources(), tuple(self._warnings))

    async def _produce(self, saw_file: Callable[[str, bool], None] | None = None) -> Any:
        run, slot, producer = self._run, self._slot, self._producer
        optional = run.dag.is_patient(slot.id)
        call = Call(run.flow.folder, self._warn, slot.id, optional, saw_file, self._say)
        call.owner, call.confinement = run.cache_owner, self._confinement
        context = run_context(run, slot, slot.counted_by) if slot.takes_context else None
        failures = 0
        while True:
            failures += 1
            run.stream.emit(events.ProducerCalled(run.stream.now(), slot.id, producer.name))
            try:
                producing = run.effects.produce(producer, self._arguments, call, context)
                return run.masked(slot, await within(slot.timeout, producing))
            except TimeoutError:
                pause = self._after(self._timed_out(), failures)
            except CtxflowError as error:
                pause = self._after(error, failures)
            await asyncio.sleep(pause)

    def _timed_out(self) -> ProducerError:
        what = "no value was pushed in" if self._producer is OUTSIDE else "timed out after"
        limit = format_duration(self._slot.timeout)
        return ProducerError(f"{what} {limit}; raise the slot's `timeout`")

    def _after(self, error: CtxflowError, failures: int) -> float:
        """The pause before another try. It raises the error if there is to be none."""
        if isinstance(error, NeedsModel) or failures > self._slot.retry.times:
            raise error from error.__cause__
        pause = self._slot.retry.pause(failures)
        self._say(f"{error}; trying again in {format_duration(pause)}")
        return pause

    def _warn(self, message: str) -> None:
        self._warnings.append(self._run.masker.error(message))
        self._say(message)

    def _say(self, message: str) -> None:
        self._run.stream.notice(f"{self._slot.label}: {message}")
