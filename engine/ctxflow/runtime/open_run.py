"""A run for a caller that makes the model calls itself."""

import asyncio
from collections.abc import Collection
from typing import Any

from ctxflow.errors import CtxflowError
from ctxflow.graph.dag import Dag
from ctxflow.language.spec import NodeSpec, StepSpec, label_of
from ctxflow.messages import Message
from ctxflow.models.choice import Model
from ctxflow.prompts.replies import step_value
from ctxflow.runtime.effects import Effects
from ctxflow.runtime.run import Run
from ctxflow.runtime.state import Request, done
from ctxflow.runtime.steps import StepRun
from ctxflow.scheduler.plan import Node, Outcome, Plan
from ctxflow.scheduler.scheduler import Job
from ctxflow.values import freeze


class OpenRun(Run):
    """Slots fill as in any run. Steps, and the slots in `outside`, wait for `supply`.

    `execute` returns once they have let the output be made; cancel it to close the run sooner.
    """

    def __init__(
        self,
        dag: Dag,
        plan: Plan,
        request: Request,
        effects: Effects,
        outside: Collection[str] = (),
    ) -> None:
        super().__init__(dag, plan, request, effects)
        held = (*outside, *(step.id for step in dag.flow.steps.values()))
        self._reached = {node_id: asyncio.Event() for node_id in held}

    async def messages(self, step_id: str) -> tuple[Message, ...]:
        """What the step would send now. It waits only as the step itself would."""
        step = self.run.dag.nodes[step_id]
        assert isinstance(step, StepSpec)
        await self._reached[step_id].wait()
        if step_id in self.scheduler.outcomes:
            status = self.run.error_of(step_id) or f"it is {self.run.status(step_id)}"
            raise CtxflowError(f"{label_of(step_id)} has no messages to give: {status}")
        return await StepRun(self.run, step).build_prompt()

    def supply(self, node_id: str, value: Any) -> None:
        """Give a slot its value, or a step its reply. A node that has settled keeps its own."""
        value = step_value(value) if node_id.startswith("steps.") else freeze(value)
        self.scheduler.settle(node_id, done(self.run.masker.value(value)))

    def _work_of(self, node: NodeSpec) -> Outcome | Job:
        if node.id not in self._reached:
            return super()._work_of(node)
        self._reached[node.id].set()
        return asyncio.get_running_loop().create_future

    def settled(self, node: Node, outcome: Outcome) -> None:
        super().settled(node, outcome)
        if node.id in self._reached:
            self._reached[node.id].set()

    def _certain_models(self) -> list[Model]:
        return []
