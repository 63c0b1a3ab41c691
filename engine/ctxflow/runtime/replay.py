"""Holds a run that has a past to that past's timing."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import networkx as nx

from ctxflow import events
from ctxflow.errors import CtxflowError
from ctxflow.journal.entries import Redone
from ctxflow.journal.past import MISSED
from ctxflow.language.spec import OUTPUT, RepeatSpec
from ctxflow.runtime.run_state import RunState
from ctxflow.runtime.views import BODY, WHEN, done
from ctxflow.scheduler.plan import Edge, Outcome, Plan, State

if TYPE_CHECKING:
    from ctxflow.journal.past import Past


def pinned_plan(run: RunState, plan: Plan) -> Plan:
    """A reader waits for just those optional sources that it is to find. A replay or a test
    also lets every step end, since which of them would get how far depends on timing."""
    steps = run.flow.steps.values() if run.request.is_rehearsed else ()
    awaited = tuple(Edge(step.id, required=False, wait=math.inf) for step in steps)

    def pinned(reader: str, phase: str, edges: tuple[Edge, ...]) -> tuple[Edge, ...]:
        return tuple(replace(edge, wait=_wait(run, reader, phase, edge)) for edge in edges)

    return Plan(
        replace(
            node,
            reads=pinned(node.id, BODY, node.reads) + awaited * (node.id == OUTPUT),
            condition=node.condition and pinned(node.id, WHEN, node.condition),
        )
        for node in plan.nodes
    )


def _wait(run: RunState, reader: str, phase: str, edge: Edge) -> float:
    assert run.past is not None
    terms = run.dag.reads[reader].all.get(edge.source)
    status = run.pin(reader, phase, edge.source, terms) if terms else None
    if status is None:
        return edge.wait
    fails_at_once = status == "failed" and not run.past.is_live
    return 0.0 if status in MISSED and not fails_at_once else math.inf


def as_outcome(event: events.NodeFinished) -> Outcome:
    if event.status == "failed":
        raise CtxflowError(event.error)
    if event.status not in ("filled", "stale", "done"):
        return Outcome(State.CANCELLED)
    return done(event.value, cached=event.cached, stale=event.status == "stale", reused=True)


def past_for(run: RunState, node_id: str) -> "Past | None":
    """None for a node that comes after a tool which an edit has caused to run again."""
    frame: RunState | None = run
    while run.past and frame:
        if frame.redone and not frame.redone.isdisjoint(nx.ancestors(frame.dag.graph, node_id)):
            return None
        block, frame = frame.dag.block, frame.caller
        node_id = block.id if block else node_id
        if frame and isinstance(block, RepeatSpec) and block.id in frame.redone:
            return None
    return run.past


def note_tool_run(run: RunState, node_id: str) -> None:
    if run.past and run.past.is_redone(run.stream.place(node_id)):
        frame: RunState | None = run
        while frame:
            frame.redone.add(node_id)
            frame.stream.note(Redone(run.stream.now(), frame.stream.place(node_id)))
            node_id, frame = frame.dag.block.id if frame.dag.block else "", frame.caller
