"""The flow's DAG, and the scheduler's plan made from it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import networkx as nx

from ctxflow.language.spec import OUTPUT, FlowSpec, NodeSpec, SlotSpec, Terms
from ctxflow.scheduler.plan import Edge, Node, Plan
from ctxflow.templates.template import Reference

if TYPE_CHECKING:
    DiGraph = nx.DiGraph[str]
else:
    DiGraph = nx.DiGraph


@dataclass(frozen=True, slots=True)
class Reads:
    """The nodes that one node reads, each with the terms on which it does."""

    condition: dict[str, Terms]
    body: dict[str, Terms]

    @property
    def all(self) -> dict[str, Terms]:
        return self.condition | self.body


class Dag:
    """Edges run from what is read or needed to its reader. Unknown names make none."""

    def __init__(self, flow: FlowSpec) -> None:
        self.flow = flow
        self.nodes = flow.nodes()
        self.reads = {node.id: self._reads(node) for node in self.nodes.values()}
        self.graph = DiGraph()
        self.graph.add_nodes_from(self.nodes)
        for node in self.nodes.values():
            sources = (*self.reads[node.id].all, *self.needs(node))
            self.graph.add_edges_from((source, node.id) for source in sources)
        self._holding_up = {node.id for node in self.nodes.values() if node.terms.required} | {
            source
            for reads in self.reads.values()
            for source, terms in reads.all.items()
            if terms.required
        }

    def _reads(self, node: NodeSpec) -> Reads:
        body = self._terms(node, node.body_references())
        if node is self.flow.output and self.flow.output.value is None:
            # An optional step is worth its wait only if no required step follows it.
            followed = False
            for step in reversed(self.flow.steps.values()):
                body[step.id] = replace(step.terms, wait=0.0) if followed else step.terms
                followed |= step.terms.required
        return Reads(self._terms(node, node.when.references if node.when else ()), body)

    def _terms(self, reader: NodeSpec, references: Iterable[Reference]) -> dict[str, Terms]:
        found = {}
        for reference in references:
            source = self.nodes.get(".".join((reference.root, *reference.path[:1])))
            if source and reference.path:
                own = reader.overrides.get(source.id)
                found[source.id] = replace(source.terms, **own.changes) if own else source.terms
        return found

    def needs(self, node: NodeSpec) -> tuple[str, ...]:
        return tuple(f"steps.{need.text}" for need in node.needs if need.text in self.flow.steps)

    def is_patient(self, node_id: str) -> bool:
        """A node that nobody has to wait for can afford to wait for all that it reads."""
        return node_id not in self._holding_up

    def plan(self) -> Plan:
        """Only for a flow without cycles. Where the graph leaves it open, slots go first."""
        in_file = {node_id: index for index, node_id in enumerate(self.nodes)}
        order = nx.lexicographical_topological_sort(self.graph, key=in_file.__getitem__)
        return Plan(self._planned(self.nodes[node_id]) for node_id in order)

    def _planned(self, node: NodeSpec) -> Node:
        def edges(reads: dict[str, Terms]) -> tuple[Edge, ...]:
            patient = self.is_patient(node.id)
            return tuple(
                Edge(source, terms.required, math.inf if patient else terms.wait)
                for source, terms in reads.items()
            )

        body = self.reads[node.id].body
        if node.id == OUTPUT:
            # The run is not done before every required step is, read by the output or not.
            body = {s.id: s.terms for s in self.flow.steps.values() if s.terms.required} | body
        return Node(
            id=node.id,
            reads=edges(body),
            condition=edges(self.reads[node.id].condition) if node.when else None,
            needs=self.needs(node),
            lazy=isinstance(node, SlotSpec) and node.lazy,
            vital=node.terms.required and not isinstance(node, SlotSpec),
        )
