"""Decides which steps of a frame are prefilled, and when."""

import asyncio
from collections.abc import Iterable

from ctxflow.events.result import UNFINISHED
from ctxflow.language.spec import ForEachSpec, StepSpec
from ctxflow.runtime.frame import Frame
from ctxflow.scheduler.plan import State

# Slots that arrive within this time are not slow, and are sent with the same prefix.
_PAUSE_SECONDS = 0.05


def steps_to_prefill(frame: Frame) -> list[StepSpec]:
    """List the steps whose model has `prefill`, unless it could make the run fail or wait."""
    config = frame.run.config
    if isinstance(frame.dag.block, ForEachSpec):
        return []  # Its items begin only once their slots are filled.
    steps = [
        step
        for step in frame.flow.steps.values()
        if isinstance(step, StepSpec)
        and step.can_prefill
        and frame.resolver.prefills(step.model.text)
    ]
    if not steps or config.dry_run or config.reuses_replies or frame.run.past:
        return []
    is_limited = any(dag.flow.limits and dag.flow.limits.caps_spending for dag in frame.dag_path())
    return [] if is_limited or (config.batch and config.batch.rate_limits) else steps


def steps_to_prefill_for_next_turn(frame: Frame) -> list[StepSpec]:
    """List those of them that nothing can skip, and that are therefore sure to run next time."""
    steps = [] if frame.parent else steps_to_prefill(frame)
    return [each for each in steps if not (each.when or each.needs)]


class WaitingSteps:
    """Follows a frame's nodes, and prefills each step that is sure to run but still waits."""

    def __init__(self, frame: Frame, steps: Iterable[StepSpec]) -> None:
        from ctxflow.runtime.prefill import StepPrefill

        self._frame = frame
        self._waiting = {step.id: step for step in steps}
        self._prefills: dict[str, StepPrefill] = {
            step.id: StepPrefill(frame, step) for step in self._waiting.values()
        }
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._tried: dict[str, frozenset[str]] = {}
        self._chosen: set[str] = set()
        self._timer: asyncio.TimerHandle | None = None

    def chosen(self, node_id: str) -> None:
        """Note that a node's `when` has come out true."""
        self._chosen.add(node_id)
        self.look_soon()

    def started(self, node_id: str) -> None:
        """Note that a node has started. Its prefill goes on, since the real call builds on it."""
        if self._waiting.pop(node_id, None):
            self._prefills[node_id].is_too_late = True

    def settled(self, node_id: str) -> None:
        self._waiting.pop(node_id, None)
        if prefill := self._prefills.pop(node_id, None):
            prefill.cancel()
        if task := self._tasks.pop(node_id, None):
            task.cancel()
        self.look_soon()

    def look_soon(self) -> None:
        if self._waiting and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_PAUSE_SECONDS, self._look)

    def _look(self) -> None:
        frame, self._timer = self._frame, None
        if not frame.is_reached or frame.scheduler.halted_by:
            return
        for step in filter(self._is_sure_to_run, self._waiting.values()):
            reads = frame.dag.reads[step.id].body
            pending = frozenset(each for each in reads if frame.status(each) in UNFINISHED)
            is_busy = step.id in self._tasks and not self._tasks[step.id].done()
            if not is_busy and self._tried.get(step.id) != pending:
                self._tried[step.id] = pending
                task = asyncio.create_task(self._prefills[step.id].send(pending))
                task.add_done_callback(lambda _task: self.look_soon())
                self._tasks[step.id] = task

    def _is_sure_to_run(self, step: StepSpec) -> bool:
        if step.when and step.id not in self._chosen:
            return False
        needs = self._frame.dag.needs(step)
        outcomes = [self._frame.outcome(each) for each in needs]
        ran = (each and each.state is not State.SKIPPED for each in outcomes)
        return not needs or (all(outcomes) and any(ran))
