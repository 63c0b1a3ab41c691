"""A handle on a running flow, whose caller may make its model calls and fill its outside slots."""

import asyncio
from collections.abc import Collection
from typing import Any

import networkx as nx

from ctxflow import events
from ctxflow.errors import InputError, NotReadyError
from ctxflow.errors.diagnostics import suggest
from ctxflow.events.result import Result
from ctxflow.graph.dag import Dag
from ctxflow.language.spec import StepSpec, label_of
from ctxflow.runtime.failures import failure_of
from ctxflow.runtime.frame import Frame
from ctxflow.runtime.nodes.external_step import ExternalStep
from ctxflow.runtime.nodes.slot import outside_slot
from ctxflow.runtime.nodes.slot_budget import apply_max_tokens_now
from ctxflow.runtime.views import done
from ctxflow.scheduler.scheduler import Job


def steps_to_hold(dag: Dag, wanted: bool | Collection[str]) -> dict[str, StepSpec]:
    """Return the steps that `outside_steps` names, by id. True names every required model step."""
    steps = {name: s for name, s in dag.flow.steps.items() if isinstance(s, StepSpec)}
    if isinstance(wanted, bool):
        return {step.id: step for step in steps.values() if wanted and step.read_options.required}
    for name in wanted:
        if name not in steps:
            fix = suggest(str(name), steps, "take one out of its loop")
            raise InputError(f"the flow has no model step `{name}` at its top level; {fix}")
    return {steps[name].id: steps[name] for name in wanted}


class HeldSteps:
    """The `NodeOverride` for steps that wait for the caller's reply instead of calling a model."""

    def __init__(self, frame: Frame, steps: dict[str, StepSpec]) -> None:
        self.steps = steps
        self.waiting: dict[str, ExternalStep] = {}
        self._frame = frame
        self._changed = asyncio.Event()

    def start(self, node_id: str) -> Job:
        self.waiting[node_id] = ExternalStep(self._frame, self.steps[node_id])
        self.notify()
        return asyncio.get_running_loop().create_future  # `RunHandle.reply` settles the step.

    def settled(self, node_id: str) -> None:
        self.waiting.pop(node_id, None)
        self.notify()

    def notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def until_changed(self) -> None:
        await self._changed.wait()


class RunHandle:
    """A run that `Flow.astart` has started. Use it on the event loop that started it."""

    def __init__(self, frame: Frame, held: HeldSteps, task: "asyncio.Task[Result]") -> None:
        self.run_id: str = frame.run.id
        self._frame = frame
        self._held = held
        self._task = task
        task.add_done_callback(lambda _task: held.notify())

    @property
    def waiting_for(self) -> list[str]:
        """The names of the steps that are ready for the caller's reply."""
        return [step_id.removeprefix("steps.") for step_id in self._held.waiting]

    async def result(self) -> Result:
        """Wait for the run to end. A cancelled run has the status `failed`.

        Cancelling this wait does not cancel the run.
        """
        await asyncio.wait([self._task])
        if not self._task.cancelled():
            return self._task.result()
        last = self._frame.run.stream.history[-1]
        assert isinstance(last, events.RunFinished)
        return last.result

    def cancel(self) -> None:
        """Cancel the run. Await `result` to know when it has ended."""
        if not self._task.cancelling():
            self._task.cancel()

    def fill(self, slot: str, value: Any) -> None:
        """Give an outside slot its value, for this run only."""
        frame = self._frame
        spec, value = outside_slot(frame.dag, slot, value)
        if frame.outcome(spec.id) or frame.scheduler.halted_by:
            raise NotReadyError(f"{spec.label} takes no value now: it is {frame.status(spec.id)}")
        outcome = done(frame.run.masker.value(value))
        frame.scheduler.settle(spec.id, apply_max_tokens_now(frame, spec, outcome))

    async def messages(self, step: str) -> dict[str, Any]:
        """Return the step's `messages`, `parameters` and `schema`, and the status of its `slots`.

        This waits only for what the step itself would wait for.
        """
        return await (await self._reach(step)).request()

    async def reply(self, step: str, text: str) -> None:
        """Give a step its reply, and wait until the run ends or needs another reply.

        A reply that fails the step's schema or checks raises InputError, and can be given again.
        """
        outcome = await (await self._reach(step)).outcome(text)
        self._check_unsettled(f"steps.{step}")
        self._frame.scheduler.settle(f"steps.{step}", outcome)
        while not (self._held.waiting or self._task.done()):
            await self._held.until_changed()

    async def _reach(self, name: str) -> ExternalStep:
        """Wait until the run gets to a held step."""
        held, step_id = self._held, f"steps.{name}"
        if step_id not in held.steps:
            fix = suggest(name, [each.name for each in held.steps.values()], "name it at the start")
            raise InputError(f"step `{name}` is not left to the caller; {fix}")
        while step_id not in held.waiting:
            self._check_unsettled(step_id)
            if earlier := self._awaited_by(step_id) & held.waiting.keys():
                raise NotReadyError(
                    f"step `{name}` waits for {label_of(min(earlier))}; hand back its result first"
                )
            await held.until_changed()
        return held.waiting[step_id]

    def _awaited_by(self, step_id: str) -> set[str]:
        dag = self._frame.dag

        def blocks(source: str, reader: str) -> bool:
            options = dag.reads[reader].all.get(source)
            return options is None or options.required or dag.is_off_critical_path(reader)

        return set(nx.ancestors(nx.subgraph_view(dag.graph, filter_edge=blocks), step_id))

    def _check_unsettled(self, step_id: str) -> None:
        frame = self._frame
        if frame.outcome(step_id):
            why = frame.error_of(step_id) or f"it is {frame.status(step_id)}"
            why = (failure_of(frame) if frame.scheduler.halted_by else None) or why
            raise NotReadyError(f"{label_of(step_id)} is over: {why}")
