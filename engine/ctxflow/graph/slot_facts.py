"""Lists a flow's slots, including those in loops and sub-flows, and traces where each one goes."""

from collections.abc import Iterator
from dataclasses import dataclass

import networkx as nx

from ctxflow.graph.dag import Dag
from ctxflow.language.spec import (
    OUTPUT,
    AskStepSpec,
    ForEachSpec,
    RepeatSpec,
    SlotSpec,
    ToolStepSpec,
)
from ctxflow.templates.template import sources_in


@dataclass(frozen=True, slots=True)
class SlotFacts:
    name: str
    """Its name in the whole flow, such as `notes` or `loop/notes`."""
    spec: SlotSpec
    dags: tuple[Dag, ...]
    """The DAGs from the top of the flow down to the slot's own."""

    @property
    def is_optional(self) -> bool:
        """Whether any reader would go without it."""
        reads = (each.all.get(self.spec.id) for each in self.dags[-1].reads.values())
        return any(each and not each.required for each in reads)

    def feeds(self, other: "SlotFacts") -> bool:
        """Return whether it is the other slot, or the other is computed from it."""
        dag = other.dags[-1]
        return dag is self.dags[-1] and self.spec.id in {
            other.spec.id,
            *dag.ancestors(other.spec.id),
        }

    def goes_beyond_output(self, key: str | None) -> bool:
        """Return whether a change to it could matter and not show in the output, or its `key`."""
        node = self.spec.id
        for dag in reversed(self.dags):
            if _goes_beyond(dag, node, key if dag is self.dags[0] else None):
                return True
            node = dag.block.id if dag.block else ""
        return False


def slots_of(dag: Dag, within: str = "", outer: tuple[Dag, ...] = ()) -> Iterator[SlotFacts]:
    dags = (*outer, dag)
    yield from (SlotFacts(within + slot.name, slot, dags) for slot in dag.flow.slots.values())
    for step_id, inner in dag.inner.items():
        is_item = isinstance(dag.block, ForEachSpec)  # Its one step has the name of its block.
        yield from slots_of(
            inner, within if is_item else f"{within}{dag.nodes[step_id].name}/", dags
        )


def _goes_beyond(dag: Dag, node_id: str, key: str | None) -> bool:
    """Follow a node to its readers, up to the steps whose replies the output depends on."""
    output = dag.flow.output.value
    is_keyed = key is not None and isinstance(output, dict)
    other_keys = [value for name, value in output.items() if name != key] if is_keyed else []
    read = set(sources_in(output.get(key))) if is_keyed else _output_sources(dag)
    seen = read.union(*(dag.ancestors(each) for each in read if each in dag.graph))
    if node_id not in seen:
        return True
    steps = {
        each.id
        for each in dag.flow.steps.values()
        if not isinstance(each, ToolStepSpec | AskStepSpec)
    }
    if node_id in steps:
        return False
    graph = nx.restricted_view(dag.graph, [OUTPUT, *(seen & steps)], [])
    reached = (dag.nodes[each] for each in (node_id, *nx.descendants(graph, node_id)))
    return any(
        not isinstance(node, SlotSpec) or node.publish or node.id in sources_in(other_keys)
        for node in reached
    )


def _output_sources(dag: Dag) -> set[str]:
    """Return the nodes that the output reads. By default, any step that may be the last to run."""
    if isinstance(dag.block, RepeatSpec | ForEachSpec):
        return {each.id for each in dag.flow.steps.values()}
    if dag.flow.output.value is not None:
        return set(dag.reads[OUTPUT].body)
    found = set()
    for step in reversed(dag.flow.steps.values()):
        found.add(step.id)
        if step.read_options.required and not (step.when or step.needs):
            break
    return found
