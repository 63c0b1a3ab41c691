"""Fills some of a flow's slots in the background, with no steps and nobody waiting."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ctxflow.data.values import freeze
from ctxflow.graph.dag import Dag
from ctxflow.language.spec import OUTPUT, SlotSpec
from ctxflow.memory.snapshot import MemorySnapshot
from ctxflow.models.resolver import ModelResolver
from ctxflow.runtime.config import RunConfig
from ctxflow.runtime.frame import Frame
from ctxflow.runtime.inputs import read_secrets
from ctxflow.runtime.run import Run
from ctxflow.runtime.run_state import RunState
from ctxflow.scheduler.plan import Edge, Node, Plan, State


class FilledSlots(NamedTuple):
    values: dict[str, Any]
    failures: dict[str, str]
    """The error of each slot that failed by itself, and not because one that it reads failed."""


class BackgroundSlots:
    """A reduced flow that has only the given slots, and waits for all of them."""

    def __init__(self, dag: Dag, slots: Mapping[str, SlotSpec]) -> None:
        output = replace(dag.flow.output, value={})
        self._secrets = dag.secrets
        self._dag = Dag(replace(dag.flow, slots=slots, steps={}, limits=None, output=output))
        nodes = [node for node in self._dag.plan.nodes if node.id != OUTPUT]
        goal = Node(OUTPUT, tuple(Edge(node.id, required=False, wait=math.inf) for node in nodes))
        self._plan = Plan([*nodes, goal])

    async def fill(
        self, snapshot: MemorySnapshot, resolver: ModelResolver, inputs: Mapping[str, Any]
    ) -> FilledSlots:
        reader = snapshot.reader
        config = RunConfig(
            user=reader.user, session=reader.session, client=reader.client or None, background=True
        )
        secrets = read_secrets(self._secrets, require=False)
        run = RunState(config, resolver, secrets, snapshot=snapshot)
        frame = Frame(run, self._dag, freeze(inputs), resolver)
        await Run(frame, plan=self._plan).execute()
        outcomes = frame.scheduler.outcomes
        failed = (n for n, end in outcomes.items() if end.state is State.FAILED and not end.cause)
        return FilledSlots(
            {node_id: frame.value(node_id) for node_id in outcomes},
            {node_id: frame.error_of(node_id) or "" for node_id in failed},
        )
