"""A run whose caller may make some of its model calls, and fill its outside slots."""

import asyncio
from collections.abc import Collection
from typing import Any

import networkx as nx

from ctxflow import events
from ctxflow.data.diagnostics import suggest
from ctxflow.data.result import Result
from ctxflow.data.values import NotDataError, freeze
from ctxflow.errors import InputError, NotReadyError
from ctxflow.graph.dag import Dag
from ctxflow.language.spec import NodeSpec, SlotSpec, StepSpec, label_of
from ctxflow.models.resolver import Model
from ctxflow.plugins.outside import OUTSIDE
from ctxflow.runtime.config import Request
from ctxflow.runtime.effects import Effects
from ctxflow.runtime.nodes.external_step import OutsideStep
from ctxflow.runtime.nodes.prompt import capped_now
from ctxflow.runtime.run import Run, Save
from ctxflow.runtime.views import done
from ctxflow.scheduler.plan import Node, Outcome
from ctxflow.scheduler.scheduler import Job


def steps_to_hold(dag: Dag, wanted: bool | Collection[str]) -> list[str]:
    """True stands for every model step that the run cannot do without."""
    steps = {name: s for name, s in dag.flow.steps.items() if isinstance(s, StepSpec)}
    if isinstance(wanted, bool):
        return [step.id for step in steps.values() if wanted and step.terms.required]
    for name in set(wanted) - steps.keys():
        fix = suggest(str(name), steps, "take one out of its loop")
        raise InputError(f"the flow has no model step `{name}` at its top level; {fix}")
    return [steps[name].id for name in wanted]


def outside_slot(dag: Dag, name: str, value: Any) -> tuple[SlotSpec, Any]:
    """The slot that may be given a value from outside, and that value, frozen."""
    slots = {n: slot for n, slot in dag.flow.slots.items() if slot.producer is OUTSIDE}
    if name not in slots:
        fix = suggest(str(name), slots, "declare one with `outside: true`")
        raise InputError(f"the flow has no slot `{name}` that is filled from outside; {fix}")
    try:
        return slots[name], freeze(value)
    except NotDataError as error:
        raise InputError(f"the `value` is not JSON data: {error}") from None


class OpenRun(Run):
    def __init__(
        self, dag: Dag, request: Request, effects: Effects, save: Save | None, held: Collection[str]
    ) -> None:
        super().__init__(dag, dag.plan, request, effects, save)
        self.held = held
        self.reached: dict[str, OutsideStep] = {}
        self.changed = asyncio.Event()

    def announce(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()

    def _work_of(self, node: NodeSpec) -> Outcome | Job:
        if node.id not in self.held:
            return super()._work_of(node)
        assert isinstance(node, StepSpec)
        self.reached[node.id] = OutsideStep(self.run, node)
        self.announce()
        return asyncio.get_running_loop().create_future

    def settled(self, node: Node, outcome: Outcome) -> None:
        super().settled(node, outcome)
        if node.id in self.held:
            self.reached.pop(node.id, None)
            self.announce()

    def _certain_models(self) -> list[Model]:
        return [] if self.held else super()._certain_models()


class RunHandle:
    """Made by `Flow.astart`. Use it on the event loop that started it."""

    def __init__(self, run: OpenRun, task: "asyncio.Task[Result]") -> None:
        self.run_id: str = run.run.id
        self._run = run
        self._task = task
        task.add_done_callback(lambda _task: run.announce())

    @property
    def waiting_for(self) -> list[str]:
        """The steps that are ready for the caller's reply."""
        return [step_id.removeprefix("steps.") for step_id in self._run.reached]

    async def result(self) -> Result:
        """A run that was cancelled has failed. Cancelling this wait does not end the run."""
        await asyncio.wait([self._task])
        if not self._task.cancelled():
            return self._task.result()
        last = self._run.run.stream.history[-1]
        assert isinstance(last, events.RunFinished)
        return last.result

    def cancel(self) -> None:
        if not self._task.cancelling():
            self._task.cancel()

    def fill(self, slot: str, value: Any) -> None:
        """Give an outside slot its value for this run alone."""
        run = self._run.run
        spec, value = outside_slot(run.dag, slot, value)
        if spec.id in run.scheduler.outcomes or run.scheduler.fatal:
            raise NotReadyError(f"{spec.label} takes no value now: it is {run.status(spec.id)}")
        run.scheduler.settle(spec.id, capped_now(run, spec, done(run.masker.value(value))))

    async def messages(self, step: str) -> dict[str, Any]:
        """What the step would send now, with its `parameters`, its `schema`, and how it found its
        `slots`. This waits only as the step itself would."""
        return await (await self._reach(step)).request()

    async def reply(self, step: str, text: str) -> None:
        """Hand back a step's reply, and wait until the run ends or needs another. A reply that
        fails the step's schema or checks raises InputError, and another may be given."""
        outcome = await (await self._reach(step)).outcome(text)
        self._check_open(f"steps.{step}")
        self._run.scheduler.settle(f"steps.{step}", outcome)
        while not (self._run.reached or self._task.done()):
            await self._run.changed.wait()

    async def _reach(self, name: str) -> OutsideStep:
        run, step_id = self._run, f"steps.{name}"
        if step_id not in run.held:
            own = [each.removeprefix("steps.") for each in run.held]
            fix = suggest(name, own, "name it at the start")
            raise InputError(f"step `{name}` is not left to the caller; {fix}")
        while step_id not in run.reached:
            self._check_open(step_id)
            for earlier in self._awaited_by(step_id) & run.reached.keys():
                raise NotReadyError(
                    f"step `{name}` waits for {label_of(earlier)}; hand back its result first"
                )
            await run.changed.wait()
        return run.reached[step_id]

    def _awaited_by(self, step_id: str) -> set[str]:
        dag = self._run.run.dag

        def holds_up(source: str, reader: str) -> bool:
            terms = dag.reads[reader].all.get(source)
            return terms is None or terms.required or dag.is_patient(reader)

        return set(nx.ancestors(nx.subgraph_view(dag.graph, filter_edge=holds_up), step_id))

    def _check_open(self, step_id: str) -> None:
        run = self._run.run
        if step_id in run.scheduler.outcomes:
            why = run.error_of(step_id) or f"it is {run.status(step_id)}"
            why = (self._run.failure() if run.scheduler.fatal else None) or why
            raise NotReadyError(f"{label_of(step_id)} is over: {why}")
