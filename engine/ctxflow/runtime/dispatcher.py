"""Connects a frame to its scheduler: starts the work of each node, and reports how it ended."""

import asyncio
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from ctxflow import events
from ctxflow.errors import CtxflowError, Suspended
from ctxflow.language import spec
from ctxflow.language.spec import OUTPUT
from ctxflow.runtime.failures import dry_run_failures, failure_of
from ctxflow.runtime.frame import Frame
from ctxflow.runtime.nodes.loops import for_each, repeat
from ctxflow.runtime.nodes.model_step import ModelStep
from ctxflow.runtime.nodes.output import make_output
from ctxflow.runtime.nodes.retry import with_retries
from ctxflow.runtime.nodes.slot import start_slot
from ctxflow.runtime.nodes.sub_flow import SubFlow
from ctxflow.runtime.prefill_timing import WaitingSteps, steps_to_prefill
from ctxflow.runtime.replay import patient_plan, replay_plan
from ctxflow.runtime.reporting import read_sources
from ctxflow.runtime.views import WHEN, Produced, done, status_of
from ctxflow.scheduler.plan import DONE, Node, Outcome, Plan, State
from ctxflow.scheduler.scheduler import HALTED, Job, Scheduler


class NodeOverride(Protocol):
    """Takes the place of a node's own work."""

    def start(self, frame: Frame, node_id: str) -> Job: ...

    def settled(self, frame: Frame, node_id: str) -> None: ...


class NodeDispatcher:
    """Implements the scheduler's `Work` for one frame."""

    def __init__(
        self,
        frame: Frame,
        plan: Plan | None = None,
        overrides: Mapping[str, NodeOverride] | None = None,
    ) -> None:
        """`overrides` are by path, and may name the nodes of sub-flows too."""
        parent, block = frame.parent, frame.dag.block
        plan = plan or frame.dag.plan
        if frame.run.config.trial and frame.run.config.trial.waits_for_all:
            plan = patient_plan(plan)
        if frame.run.past:
            plan = replay_plan(frame, plan)
        within = (parent.scheduler, block.id) if parent and block else None
        frame.scheduler = self._scheduler = Scheduler(plan, self, within)
        self._frame = frame
        self._stream = frame.stream
        self._start_sub_flow = partial(_start_child, overrides=overrides)
        self._overrides = {
            node: overrides[path]
            for node in (frame.dag.nodes if overrides else ())
            if overrides and (path := frame.stream.path_of(node)) in overrides and node != OUTPUT
        }
        self._sub_flows: dict[str, SubFlow] = {}
        steps = [] if frame.run.config.background else steps_to_prefill(frame)
        steps = [step for step in steps if step.id not in self._overrides]
        self._waiting_steps = WaitingSteps(frame, steps) if steps else None

    def begin(self) -> None:
        """Start every node that has nothing to wait for."""
        frame, stream = self._frame, self._stream
        if frame.parent:
            nodes = tuple(stream.path_of(each) for each in frame.dag.nodes if each != OUTPUT)
            stream.emit(events.NodesAdded(stream.now(), nodes))
        if not self._scheduler.attach_to_parent():
            return
        for step in frame.flow.steps.values():
            if isinstance(step, spec.SubFlowSpec):
                self._sub_flows[step.id] = SubFlow(frame, step, self._start_sub_flow)
        self._scheduler.start()
        if self._waiting_steps:
            self._waiting_steps.look_soon()

    async def finish(self) -> None:
        """Wait until every node has settled."""
        with self._frame.meter.timing() if self._frame.meter else nullcontext():
            await self._scheduler.finish()

    async def output(self) -> Any:
        """Wait for a child frame's output. Raises CtxflowError if the frame failed."""
        await self.finish()
        await asyncio.sleep(0)  # Frames that never wait, as when all is cached, would hog the loop.
        frame, state = self._frame, self._scheduler.outcomes[OUTPUT].state
        is_halted = self._scheduler.halted_by in (HALTED, None) and not frame.abort_reason
        if state is State.CANCELLED and is_halted:
            raise asyncio.CancelledError
        if state is State.WAITING:
            raise Suspended
        if state is not DONE:
            raise CtxflowError(failure_of(frame))
        assert frame.parent is not None
        frame.parent.dry_run_failures += dry_run_failures(frame)
        return frame.value(OUTPUT)

    def forward_inputs(self) -> None:
        """Give each sub-flow those of its inputs that have become known."""
        for sub_flow in list(self._sub_flows.values()):
            sub_flow.forward_inputs()
        if self._waiting_steps:  # This is also called when the run reaches this frame's own flow.
            self._waiting_steps.look_soon()

    def should_run(self, node: Node) -> bool:
        own = self._frame.dag.nodes[node.id]
        assert own.when is not None
        if self._was_interrupted(node) or self._needs_answer(node):
            return True
        view = read_sources(self._frame, own, WHEN)
        if view.lacks(own.when):
            self._stream.notice(
                f"a dry run cannot decide the `when` of {own.label}; taking it as true"
            )
            return True
        is_chosen = bool(own.when.evaluate(view.scope))
        if is_chosen and self._waiting_steps:
            self._waiting_steps.chosen(node.id)
        return is_chosen

    def start(self, node: Node) -> Outcome | Job:
        frame = self._frame
        if node.id not in frame.dag.nodes:
            return _outer_node(frame.owner(node.id), node.id)
        if frame.run.past and self._was_interrupted(node):
            return Outcome(State.CANCELLED)
        if frame.run.stopped_at and self._needs_answer(node):
            return done(None) if node.id == OUTPUT else Outcome(State.SKIPPED)
        if self._waiting_steps:
            self._waiting_steps.started(node.id)
        self._stream.emit(events.NodeStarted(self._stream.now(), node.id))
        if frame.run.past and (error := frame.run.past.failure(self._stream.path_of(node.id))):
            return Outcome(State.FAILED, error=CtxflowError(error))
        if node.id in self._overrides:
            return self._overrides[node.id].start(frame, node.id)
        return self._work_of(frame.dag.nodes[node.id])

    def _work_of(self, node: spec.NodeSpec) -> Outcome | Job:
        frame = self._frame
        match node:
            case spec.SlotSpec():
                return start_slot(frame, node)
            case spec.StepSpec(relay=True) if relay := frame.run.relay:
                from ctxflow.runtime.nodes.relay_step import RelayStep

                return RelayStep(frame, node, relay).start()
            case spec.StepSpec(tools=()):
                return ModelStep(frame, node).start()
            case spec.StepSpec():
                from ctxflow.runtime.nodes.tool_loop import ToolLoop  # Most runs use no tools.

                return ToolLoop(frame, node).start()
            case spec.ToolStepSpec():
                from ctxflow.runtime.nodes.tool_step import call_tool

                return partial(call_tool, frame, node)
            case spec.AskStepSpec():
                from ctxflow.runtime.nodes.ask_step import ask

                return partial(ask, frame, node)
            case spec.ForEachSpec():
                return partial(for_each, frame, node, _run_child)
            case spec.RepeatSpec():
                return partial(with_retries, frame, node, partial(repeat, frame, node, _run_child))
            case spec.SubFlowSpec():
                return partial(with_retries, frame, node, self._sub_flows[node.id].call)
            case spec.OutputSpec():
                return make_output(frame)
        raise NotImplementedError(f"no work is defined for a {type(node).__name__}")

    def settled(self, node: Node, outcome: Outcome) -> None:
        if self._waiting_steps:
            self._waiting_steps.settled(node.id)
        if node.id in self._frame.dag.nodes:
            if sub_flow := self._sub_flows.pop(node.id, None):
                sub_flow.close()
            self._report(node.id, outcome)
        self._frame.notify_settled(node.id)
        if (
            self._sub_flows
            and not self._scheduler.halted_by
            and outcome.state is not State.CANCELLED
        ):
            self.forward_inputs()
        if node.id in self._overrides:
            self._overrides[node.id].settled(self._frame, node.id)

    def _needs_answer(self, node: Node) -> bool:
        """Return whether the node follows a relay step that has given tool calls, and no answer."""
        frame, stopped_at = self._frame, self._frame.run.stopped_at
        if stopped_at is None or frame.parent:
            return False
        return node.id == OUTPUT or stopped_at in frame.dag.ancestors(node.id)

    def _was_interrupted(self, node: Node) -> bool:
        """Return whether the node never finished in the run that is being replayed."""
        past, path = self._frame.run.past, self._stream.path_of(node.id)
        return bool(past and node.id != OUTPUT and past.was_unfinished(path))

    def _report(self, node_id: str, outcome: Outcome) -> None:
        frame, now = self._frame, self._stream.now()
        if outcome.cause and outcome.state is State.FAILED:
            self._stream.emit(events.ContextRead(now, node_id, {outcome.cause: "failed"}))
        status, produced = status_of(node_id, outcome), outcome.value or Produced(None)
        if status == "cancelled" and not frame.is_reached:
            status = "skipped"
        value = frame.run.masker.value(produced.value)
        error = produced.error if outcome.state is DONE else frame.error_of(node_id)
        self._stream.emit(
            events.NodeFinished(
                now, node_id, status, value, error, produced.cached, produced.reused
            ),
            frame.digests.pop(node_id, ""),
        )


def _start_child(
    frame: Frame, overrides: Mapping[str, NodeOverride] | None = None
) -> NodeDispatcher:
    dispatcher = NodeDispatcher(frame, overrides=overrides)
    dispatcher.begin()
    return dispatcher


async def _run_child(frame: Frame) -> Any:
    return await _start_child(frame).output()


def _outer_node(owner: Frame, node_id: str) -> Outcome | Job:
    """Mirror a node from outside a loop in the loop's own scheduler."""

    def mirrored() -> Outcome:
        return replace(owner.scheduler.outcomes[node_id], cause=None)

    async def wait() -> Outcome:
        await owner.until_settled(node_id)
        return mirrored()

    return mirrored() if node_id in owner.scheduler.outcomes else wait
