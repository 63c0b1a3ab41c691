"""One pass through a DAG: a whole run, a round of a loop, an item, or a sub-flow."""

import asyncio
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from ctxflow import events
from ctxflow.errors import CtxflowError
from ctxflow.language import spec
from ctxflow.language.spec import OUTPUT, label_of
from ctxflow.runtime.nodes.dry_run_slot import rehearse_slot
from ctxflow.runtime.nodes.loops import for_each, repeat
from ctxflow.runtime.nodes.model_step import StepRun
from ctxflow.runtime.nodes.output import make_output
from ctxflow.runtime.nodes.retry import with_tries
from ctxflow.runtime.nodes.slot import start_slot
from ctxflow.runtime.nodes.sub_flow import SubFlow
from ctxflow.runtime.nodes.tool_loop import ToolLoop
from ctxflow.runtime.nodes.tool_step import call_tool
from ctxflow.runtime.replay import pinned_plan
from ctxflow.runtime.run_state import RunState
from ctxflow.runtime.views import WHEN, Produced, status_of
from ctxflow.scheduler.plan import DONE, Node, Outcome, Plan, State
from ctxflow.scheduler.scheduler import HALTED, Job, Scheduler


class Frame:
    """It gives the scheduler its work."""

    def __init__(self, run: RunState, plan: Plan | None = None) -> None:
        within = (run.caller.scheduler, run.dag.block.id) if run.caller and run.dag.block else None
        self.run = run
        self.is_reached = True
        """False for a sub-flow whose slots have started, and whose step has not."""
        plan = plan or run.dag.plan
        plan = pinned_plan(run, plan) if run.past else plan
        run.scheduler = self.scheduler = Scheduler(plan, self, within)
        self._sub_flows: dict[str, SubFlow] = {}

    def begin(self) -> None:
        run = self.run
        if run.caller:
            nodes = tuple(run.stream.place(each) for each in run.dag.nodes if each != OUTPUT)
            run.stream.emit(events.NodesAdded(run.stream.now(), nodes))
        if not self.scheduler.join():
            return
        for step in run.flow.steps.values():
            if isinstance(step, spec.CallSpec):
                self._sub_flows[step.id] = SubFlow(run, step, Frame)
        self.scheduler.start()

    async def finish(self) -> None:
        with self.run.meter.timing() if self.run.meter else nullcontext():
            await self.scheduler.finish()

    async def output(self) -> Any:
        """For an inner frame. Raises CtxflowError if it failed."""
        await self.finish()
        await asyncio.sleep(0)  # Frames that never wait, as when all is cached, would hog the loop.
        run = self.run
        is_cut_off = self.scheduler.outcomes[OUTPUT].state is State.CANCELLED
        if is_cut_off and self.scheduler.fatal in (HALTED, None) and not run.abort_reason:
            raise asyncio.CancelledError
        if self.scheduler.outcomes[OUTPUT].state is not State.DONE:
            raise CtxflowError(self.failure())
        assert run.caller is not None
        run.caller.excuses += self._excuses()
        return self.scheduler.outcomes[OUTPUT].value.value

    def hand_up(self) -> None:
        """Once its step has succeeded, pass on what this frame has to save."""
        run = self.run
        assert run.caller is not None
        own = [(run, self.scheduler.outcomes[OUTPUT].value.value)] if run.saves else []
        run.caller.to_save += [*run.to_save, *own]

    def offer_inputs(self) -> None:
        for sub_flow in list(self._sub_flows.values()):
            sub_flow.offer_inputs()

    def admits(self, node: Node) -> bool:
        run, own = self.run, self.run.dag.nodes[node.id]
        assert own.when is not None
        if self._is_cut_short(node):
            return True
        view = run.view(own, WHEN)
        run.commit(own, view)
        if view.lacks(own.when):
            run.stream.notice(
                f"a dry run cannot decide the `when` of {own.label}; taking it as true"
            )
            return True
        return bool(own.when.evaluate(view.scope))

    def start(self, node: Node) -> Outcome | Job:
        run = self.run
        if node.id not in run.dag.nodes:
            return _borrowed(run.owner(node.id), node.id)
        if run.past and self._is_cut_short(node):
            return Outcome(State.CANCELLED)
        run.stream.emit(events.NodeStarted(run.stream.now(), node.id))
        return self._work_of(run.dag.nodes[node.id])

    def _is_cut_short(self, node: Node) -> bool:
        past, path = self.run.past, self.run.stream.place(node.id)
        return bool(past and node.id != OUTPUT and past.is_cut_short(path))

    def _work_of(self, node: spec.NodeSpec) -> Outcome | Job:
        run = self.run
        match node:
            case spec.SlotSpec():
                return rehearse_slot(run, node) if run.request.dry_run else start_slot(run, node)
            case spec.StepSpec(tools=()):
                return StepRun(run, node).start()
            case spec.StepSpec():
                return ToolLoop(run, node).start()
            case spec.ToolStepSpec():
                return partial(call_tool, run, node)
            case spec.ForEachSpec():
                return partial(for_each, run, node, Frame)
            case spec.RepeatSpec():
                return partial(with_tries, run, node, partial(repeat, run, node, Frame))
            case spec.CallSpec():
                return partial(with_tries, run, node, self._sub_flows[node.id].call)
        return make_output(run)

    def settled(self, node: Node, outcome: Outcome) -> None:
        run = self.run
        if node.id in run.dag.nodes:
            if sub_flow := self._sub_flows.pop(node.id, None):
                sub_flow.close()
            self._report(node.id, outcome)
        run.announce_settled(node.id)
        if self._sub_flows and not self.scheduler.fatal and outcome.state is not State.CANCELLED:
            self.offer_inputs()

    def _report(self, node_id: str, outcome: Outcome) -> None:
        run, now = self.run, self.run.stream.now()
        if outcome.cause and outcome.state is State.FAILED:
            run.stream.emit(events.ContextRead(now, node_id, {outcome.cause: "failed"}))
        status, produced = status_of(node_id, outcome), outcome.value or Produced(None)
        if status == "cancelled" and not self.is_reached:
            status = "skipped"
        value = run.masker.value(produced.value)
        error = produced.error if outcome.state is DONE else run.error_of(node_id)
        run.stream.emit(
            events.NodeFinished(
                now, node_id, status, value, error, produced.cached, produced.reused
            ),
            run.keys.pop(node_id, ""),
        )

    def failure(self) -> str | None:
        run, outcomes, fatal = self.run, self.scheduler.outcomes, self.scheduler.fatal
        if run.abort_reason:
            return run.abort_reason
        if fatal is None:
            return "\n".join(self._excuses()) or None
        origin = fatal
        while cause := outcomes[origin].cause:
            origin = cause
        if isinstance(run.dag.block, spec.ForEachSpec):
            return run.error_of(origin)
        needed = "" if origin == fatal else f", which {label_of(fatal)} requires,"
        return f"{label_of(origin)}{needed} failed: {run.error_of(origin)}"

    def _excuses(self) -> list[str]:
        """The failures that a dry run went past."""
        outcomes: Mapping[str, Outcome] = self.scheduler.outcomes
        own = (each for each in outcomes if each in self.run.dag.nodes)
        excused = (n for n in own if outcomes[n].state is State.DONE and outcomes[n].value.error)
        place, error_of = self.run.stream.place, self.run.error_of
        return [
            *(f"{label_of(place(n))} failed: {error_of(n)}" for n in excused),
            *self.run.excuses,
        ]


def _borrowed(owner: RunState, node_id: str) -> Outcome | Job:
    """A node from outside a loop, as the loop's own scheduler sees it."""

    def seen() -> Outcome:
        return replace(owner.scheduler.outcomes[node_id], cause=None)

    async def wait() -> Outcome:
        await owner.until_settled(node_id)
        return seen()

    return seen() if node_id in owner.scheduler.outcomes else wait
