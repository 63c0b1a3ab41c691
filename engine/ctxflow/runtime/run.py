"""One run: it gives the scheduler its work, and reports how that went."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ctxflow import events
from ctxflow.errors import CtxflowError
from ctxflow.graph.dag import Dag
from ctxflow.language.spec import OUTPUT, SlotSpec, StepSpec, label_of
from ctxflow.models.choice import Model
from ctxflow.result import Result
from ctxflow.runtime.effects import Effects
from ctxflow.runtime.output import is_answer, make_output
from ctxflow.runtime.rehearsal import rehearse_slot
from ctxflow.runtime.slots import start_slot
from ctxflow.runtime.state import Request, RunState
from ctxflow.runtime.steps import StepRun
from ctxflow.runtime.stream import log
from ctxflow.scheduler.plan import Node, Outcome, Plan, State
from ctxflow.scheduler.scheduler import Job, Scheduler
from ctxflow.threads import engine_threads
from ctxflow.values import thaw

Save = Callable[[RunState, Any], None]


class Run:
    def __init__(
        self, dag: Dag, plan: Plan, request: Request, effects: Effects, save: Save | None = None
    ) -> None:
        """`save` is called on a thread with the output, before a run that is done says so."""
        self._save = save
        self._run = RunState(dag, request, effects)
        self._run.scheduler = self._scheduler = Scheduler(plan, self)
        self._stream = self._run.stream
        self._nodes = dag.nodes

    async def execute(self) -> Result:
        first_models = self._certain_models()
        run, request = self._run, self._run.request
        inputs = run.masker.value(request.inputs)
        self._stream.emit(
            events.RunStarted(
                0.0, run.id, tuple(self._nodes), inputs, request.user, request.session
            )
        )
        warming = [asyncio.create_task(self._warm_up(model)) for model in first_models]
        try:
            await self._scheduler.run()
        except asyncio.CancelledError:
            self._finish("interrupted")
            raise
        finally:
            for task in warming:
                task.cancel()
        if error := self._failure():
            log.error("%s", error)
            return self._finish(error)
        output = self._scheduler.outcomes[OUTPUT].value.value
        if self._save is None:
            return self._finish(None, output)
        saving = asyncio.ensure_future(self._save_and_finish(self._save, output))
        try:
            return await asyncio.shield(saving)
        except asyncio.CancelledError:
            await saving  # The write cannot be called back, so the result must say how it went.
            raise

    async def _save_and_finish(self, save: Save, output: Any) -> Result:
        try:
            await engine_threads.run(partial(save, self._run, output))
        except CtxflowError as cause:
            error = f"the answer was not saved: {self._run.describe(cause)}"
            log.error("%s", error)
            return self._finish(error, output)
        return self._finish(None, output)

    def _certain_models(self) -> list[Model]:
        """Those that are sure to be called, and so worth loading while the producers run."""
        request, models = self._run.request, {}
        for step in self._run.flow.steps.values():
            # Resolved for every step, so that a faulty configuration is found before any spending.
            model = request.chooser.chain(step.model.text, {})[0]
            if not (request.dry_run or step.when or step.needs or step.cache):
                models[model.name] = model
        return list(models.values())

    async def _warm_up(self, model: Model) -> None:
        with suppress(Exception):  # The step will meet the same error, and report it.
            await self._run.effects.prepare(model, self._stream)

    def admits(self, node: Node) -> bool:
        spec = self._nodes[node.id]
        assert spec.when is not None
        view = self._run.view(self._run.dag.reads[node.id].condition)
        self._run.commit(spec, view)
        if view.has_placeholder:
            self._stream.notice(
                f"a dry run cannot decide the `when` of {spec.label}; taking it as true"
            )
            return True
        return bool(spec.when.evaluate(view.scope))

    def start(self, node: Node) -> Outcome | Job:
        self._stream.emit(events.NodeStarted(self._stream.now(), node.id))
        return self._begin(node)

    def _begin(self, node: Node) -> Outcome | Job:
        run, spec = self._run, self._nodes[node.id]
        if isinstance(spec, StepSpec):
            return StepRun(run, spec, is_answer=is_answer(run, spec)).start()
        if isinstance(spec, SlotSpec):
            return rehearse_slot(run, spec) if run.request.dry_run else start_slot(run, spec)
        return make_output(run)

    def settled(self, node: Node, outcome: Outcome) -> None:
        now = self._stream.now()
        if outcome.state is State.FAILED and outcome.cause:
            self._stream.emit(events.ContextRead(now, node.id, {outcome.cause: "failed"}))
        status, error = self._run.status(node.id), self._run.error_of(node.id)
        produced = outcome.value
        value, cached = (produced.value, produced.cached) if produced else (None, False)
        self._stream.emit(
            events.NodeFinished(now, node.id, status, self._run.masker.value(value), error, cached)
        )

    def _failure(self) -> str | None:
        outcomes, fatal = self._scheduler.outcomes, self._scheduler.fatal
        if fatal is None:
            excused = (
                each for each, o in outcomes.items() if o.state is State.DONE and o.value.error
            )
            lines = [f"{label_of(each)} failed: {self._run.error_of(each)}" for each in excused]
            return "\n".join(lines) or None
        origin = fatal
        while cause := outcomes[origin].cause:
            origin = cause
        needed = "" if origin == fatal else f", which {label_of(fatal)} requires,"
        return f"{label_of(origin)}{needed} failed: {self._run.error_of(origin)}"

    def _finish(self, error: str | None, output: Any = None) -> Result:
        status = "failed" if error else "done"
        result = Result(self._run.id, status, thaw(output), error, tuple(self._stream.history))
        self._stream.emit(events.RunFinished(self._stream.now(), result))
        self._stream.closed = True
        return result
