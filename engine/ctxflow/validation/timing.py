"""Warns where `required` and `wait` cannot do what their author wants."""

import networkx as nx

from ctxflow.errors.diagnostics import Findings
from ctxflow.graph.dag import Dag
from ctxflow.language.spec import OUTPUT, NodeSpec, RepeatSpec, SlotSpec, Step


def check(dag: Dag, findings: Findings) -> None:
    last_step = next(reversed(dag.flow.steps.values()), None)
    for node in dag.nodes.values():
        readers = [
            each for each in dag.graph.successors(node.id) if _reads(dag, each, node, last_step)
        ]
        if not readers:
            continue
        if _takes_time(node) and all(_never_waits_for(dag, reader, node) for reader in readers):
            findings.warning(
                node.at,
                f"optional {node.label} cannot arrive in time: its readers do not wait for it",
                "give it a `wait`, such as `wait: 200ms`, or make it required",
            )
        is_step = isinstance(node, Step) and not node.publish
        if (
            is_step
            and node.read_options.required
            and not dag.outer
            and all(map(dag.is_off_critical_path, readers))
        ):
            findings.warning(
                node.at,
                f"only optional nodes read {node.label}, yet the run waits for it",
                "add `required: false`",
            )


def _reads(dag: Dag, reader: str, node: NodeSpec, last_step: Step | None) -> bool:
    """Return whether `reader` uses the node's value.

    The default output has an edge from every step, but is meant to return only the last one.
    """
    return reader != OUTPUT or dag.flow.output.value is not None or node is last_step


def _takes_time(node: NodeSpec) -> bool:
    """Return whether a node may arrive late. A cached node or a `value` slot may be immediate."""
    if isinstance(node, SlotSpec):
        return node.producer is not None and node.cache is None
    return isinstance(node, Step) and node.cache is None


def _never_waits_for(dag: Dag, reader: str, node: NodeSpec) -> bool:
    """Return whether the reader starts before the optional node has had any time to finish."""
    reads = dag.reads[reader]
    read_options = reads.all.get(node.id)
    if (
        read_options is None
        or read_options.required
        or read_options.wait
        or dag.is_off_critical_path(reader)
    ):
        return False
    if node.id in reads.inside and isinstance(dag.inner[reader].block, RepeatSpec):
        return False  # A later round will have it.
    if isinstance(node, SlotSpec) and node.lazy:
        return True
    if node.id in reads.condition and node.id not in reads.body:
        pending = [
            each
            for each, read_options in reads.condition.items()
            if read_options.required or read_options.wait
        ]
    else:
        pending = _awaited(dag, reader)
    seen = set(pending)
    while pending:
        other = dag.nodes.get(pending.pop())
        if other is None or other is node:
            return False
        if isinstance(other, SlotSpec) and other.producer is None:
            unseen = set(_awaited(dag, other.id)) - seen
            seen |= unseen
            pending += unseen
        elif not nx.has_path(dag.graph, other.id, node.id):
            return False  # The reader waits for something that runs alongside the node.
    return True


def _awaited(dag: Dag, reader: str) -> list[str]:
    """Return the nodes that the reader waits for, even if only briefly."""
    found = [
        each
        for each, read_options in dag.reads[reader].all.items()
        if read_options.required or read_options.wait
    ]
    if reader == OUTPUT:
        found += [step.id for step in dag.flow.steps.values() if step.read_options.required]
    return [*found, *dag.needs(dag.nodes[reader])]
