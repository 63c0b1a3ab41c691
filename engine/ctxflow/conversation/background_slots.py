"""A run of some slots alone, for which nobody is waiting."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ctxflow.data.values import freeze
from ctxflow.graph.dag import Dag
from ctxflow.language.spec import OUTPUT, SlotSpec
from ctxflow.memory.snapshot import Instance
from ctxflow.models.resolver import ModelResolver
from ctxflow.runtime.config import Request
from ctxflow.runtime.effects import Effects
from ctxflow.runtime.inputs import read_secrets
from ctxflow.runtime.run import Run
from ctxflow.scheduler.plan import Edge, Node, Plan, State


class Chores:
    def __init__(self, dag: Dag, slots: Mapping[str, SlotSpec]) -> None:
        output = replace(dag.flow.output, value={})
        self.dag = Dag(replace(dag.flow, slots=slots, steps={}, limits=None, output=output))
        nodes = [node for node in self.dag.plan.nodes if node.id != OUTPUT]
        goal = Node(OUTPUT, tuple(Edge(node.id, required=False, wait=math.inf) for node in nodes))
        self.plan = Plan([*nodes, goal])


class ChoreRun(Run):
    def __init__(self, chores: Chores, request: Request, effects: Effects) -> None:
        super().__init__(chores.dag, chores.plan, request, effects)

    def value(self, node_id: str) -> Any:
        return self.scheduler.outcomes[node_id].value.value

    def failures(self) -> dict[str, str]:
        """By node, without those that only passed a failure on."""
        return {
            node_id: self.run.error_of(node_id) or ""
            for node_id, outcome in self.scheduler.outcomes.items()
            if outcome.state is State.FAILED and not outcome.cause
        }


async def run_chores(
    chores: Chores,
    whole: Dag,
    effects: Effects,
    instance: Instance,
    resolver: ModelResolver,
    inputs: Mapping[str, Any],
) -> ChoreRun:
    request = Request(
        inputs=freeze(inputs),
        secrets=read_secrets(whole.secrets, require=False),
        resolver=resolver,
        user=instance.reader.user,
        session=instance.reader.session,
        client=instance.reader.client or None,
        dry_run=False,
        listener=None,
        instance=instance,
        background=True,
    )
    run = ChoreRun(chores, request, effects)
    await run.execute()
    return run
