"""Checks that no node waits for itself, however indirectly."""

import networkx as nx

from ctxflow.errors.diagnostics import Findings, Position
from ctxflow.graph.dag import Dag
from ctxflow.language.spec import NodeSpec


def check(dag: Dag, findings: Findings) -> None:
    # `find_cycle` on a whole graph can take seconds; within one component it is immediate.
    if nx.is_directed_acyclic_graph(dag.graph):
        return
    file_order = {node_id: index for index, node_id in enumerate(dag.graph)}
    for component in nx.strongly_connected_components(dag.graph):
        first = min(component, key=file_order.__getitem__)
        if len(component) == 1 and not dag.graph.has_edge(first, first):
            continue
        waits_for = dag.graph.subgraph(component).reverse(copy=False)
        path = [edge[0] for edge in nx.find_cycle(waits_for, first)]
        path.append(path[0])
        shown = path if len(path) <= 12 else [*path[:6], f"({len(path) - 9} more)", *path[-3:]]
        findings.error(
            _position_of_dependency(dag.nodes[path[0]], path[1]),
            f"cycle: {' -> '.join(shown)}",
            "each of these waits for the next; remove one reference or `needs`",
        )


def _position_of_dependency(reader: NodeSpec, source: str) -> Position:
    for reference in reader.references():
        if ".".join((reference.root, *reference.path[:1])) == source:
            return reference.at
    return next((need.at for need in reader.needs if f"steps.{need.text}" == source), reader.at)
