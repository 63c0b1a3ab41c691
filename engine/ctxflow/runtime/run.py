"""One run: its outermost frame, and the report of how that went."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ctxflow import events
from ctxflow.concurrency.threads import engine_threads
from ctxflow.data.result import Result
from ctxflow.data.values import thaw
from ctxflow.graph.dag import Dag
from ctxflow.journal.entries import Ended
from ctxflow.language.spec import OUTPUT
from ctxflow.models.resolver import Model
from ctxflow.runtime.config import Request
from ctxflow.runtime.dispatcher import Frame
from ctxflow.runtime.effects import Effects
from ctxflow.runtime.event_stream import log
from ctxflow.runtime.plugin_calls.hooks import call_hooks
from ctxflow.runtime.run_state import RunState
from ctxflow.runtime.warm_up import step_models
from ctxflow.scheduler.plan import Plan

_INTERRUPTED = "interrupted"

Save = Callable[[RunState, Any], None]


class Run(Frame):
    def __init__(
        self, dag: Dag, plan: Plan, request: Request, effects: Effects, save: Save | None = None
    ) -> None:
        """`save` is called on a thread with the output, before a run that is done says so."""
        super().__init__(RunState(dag, request, effects), plan)
        self._save = save
        self._stream = self.run.stream

    async def execute(self) -> Result:
        first_models = self._certain_models()
        run, request = self.run, self.run.request
        inputs, nodes = run.masker.value(request.inputs), tuple(run.dag.nodes)
        started = events.RunStarted(0.0, run.id, nodes, inputs, request.user, request.session)
        self._stream.emit(started)
        for warning in request.warnings:
            self._stream.notice(warning)
        warming = [asyncio.create_task(self._warm_up(model)) for model in first_models]
        try:
            await call_hooks(run, "before_run", started)
            self.begin()
            await self.finish()
        except asyncio.CancelledError:
            self.scheduler.close()
            await self._conclude(_INTERRUPTED)
            raise
        except Exception as fault:  # Listeners must hear of its end, whatever that is.
            self.scheduler.close()
            await self._conclude(self.run.describe(fault))
            raise
        finally:
            for task in warming:
                task.cancel()
        if error := self.failure():
            log.error("%s", error)
            return await self._conclude(error)
        output = self.scheduler.outcomes[OUTPUT].value.value
        if self._save is None:
            return await self._conclude(None, output)
        saving = asyncio.ensure_future(self._save_and_conclude(self._save, output))
        try:
            return await asyncio.shield(saving)
        except asyncio.CancelledError:
            await saving  # The write cannot be called back, so the result must say how it went.
            raise

    async def _save_and_conclude(self, save: Save, output: Any) -> Result:
        try:
            await engine_threads.run(partial(save, self.run, output))
        except Exception as cause:
            error = f"the answer was not saved: {self.run.describe(cause)}"
            log.error("%s", error)
            return await self._conclude(error, output)
        return await self._conclude(None, output)

    def _certain_models(self) -> list[Model]:
        """Those that are sure to be called, and so worth loading while the producers run."""
        request = self.run.request
        # Resolved for every step, so that a faulty configuration is found before any spending.
        models = step_models(self.run.dag, request.resolver)
        found = {(m.name, m.api_base, "tools" in m.parameters): m for m, sure in models if sure}
        return [] if request.dry_run or request.past else list(found.values())

    async def _warm_up(self, model: Model) -> None:
        with suppress(Exception):  # The step will meet the same error, and report it.
            await self.run.effects.prepare(model, self._stream)

    async def _conclude(self, error: str | None, output: Any = None) -> Result:
        def finished() -> events.RunFinished:
            status, history = "failed" if error else "done", tuple(self._stream.history)
            journal = self._stream.journal
            is_recorded = bool(journal and not journal.fault)
            result = Result(self.run.id, status, thaw(output), error, history, is_recorded)
            return events.RunFinished(self._stream.now(), result)

        status = "done" if error is None else error if error == _INTERRUPTED else "failed"
        self._stream.note(Ended(self._stream.now(), status, output, error))
        try:
            await self._stream.recorded()
            await self.run.close_servers()
            if self.run.request.hooks:
                await call_hooks(self.run, "after_run", finished())
        finally:
            last = finished()
            self._stream.emit(last)
            self._stream.closed = True
        return last.result
