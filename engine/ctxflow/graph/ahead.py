"""Chooses the slots that can be prefetched before a session's next question is asked."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from math import isfinite

import networkx as nx

from ctxflow.graph.dag import Dag
from ctxflow.language.spec import FlowSpec, ReadOptions, SlotSpec
from ctxflow.plugins.producer import Producer
from ctxflow.templates.template import Reference, references_in


def stable_inputs(flow: FlowSpec) -> frozenset[str]:
    """Return the inputs that are expected to keep their value: remembered, or with a default."""
    question = flow.conversation.input.text if flow.conversation else None
    return frozenset(
        name
        for name, spec in flow.inputs.items()
        if name != question and (spec.remember or spec.default is not None)
    )


@lru_cache(maxsize=64)
def prefetchable_slots(dag: Dag) -> Mapping[str, SlotSpec]:
    """Return the slots that are worth prefetching, along with the slots that they read."""
    planner, chosen = _PrefetchPlanner(dag), {}
    for node in map(dag.nodes.get, nx.topological_sort(dag.graph)):
        if (
            isinstance(node, SlotSpec)
            and not node.lazy
            and (slot := planner.slot_to_prefetch(node))
        ):
            chosen[slot.name] = slot
    pending = list(chosen.values())
    while pending:
        for reference in pending.pop().references():
            if reference.root == "slots" and (name := reference.path[0]) not in chosen:
                pending.append(chosen.setdefault(name, dag.flow.slots[name]))
    return chosen


class _PrefetchPlanner:
    """Tracks which values are known before the next question. Pass slots in topological order."""

    def __init__(self, dag: Dag) -> None:
        self._dag = dag
        self._known = {"inputs": set(stable_inputs(dag.flow)), "slots": set[str]()}
        self._known |= {
            "secrets": set(dag.flow.secrets),
            "run": {"user", "session", "agent", "client"},
        }
        self._from_store: set[str] = set()

    def slot_to_prefetch(self, slot: SlotSpec) -> SlotSpec | None:
        """Return what to run after a turn: the slot, a slot for its `ahead` function, or None."""
        producer = slot.producer
        if not slot.needs and self._are_known(slot.references()):
            self._known["slots"].add(slot.name)
            takes_context = producer and producer.signature.context_name
            if takes_context or self._from_store & self._dag.reads[slot.id].all.keys():
                self._from_store.add(slot.id)
            is_kept = slot.cache and (slot.id in self._from_store or isfinite(slot.cache.ttl))
            if producer and (is_kept or producer.ahead is True):
                return slot
        if producer and callable(producer.ahead):
            return self._ahead_function_slot(slot, Producer(producer.ahead, producer.name))
        return None

    def _ahead_function_slot(self, slot: SlotSpec, producer: Producer) -> SlotSpec | None:
        parameters = producer.signature.parameters
        arguments = {
            name: value
            for name, value in slot.arguments.items()
            if name in parameters and self._are_known(references_in(value))
        }
        if any(each.required and name not in arguments for name, each in parameters.items()):
            return None
        return SlotSpec(
            id=f"{slot.id} (ahead)",
            at=slot.at,
            read_options=ReadOptions(required=False),
            when=slot.when if self._are_known(references_in(slot.when)) else None,
            producer=producer,
            arguments=arguments,
            timeout=slot.timeout,
            retry=slot.retry,
            cache=None,
        )

    def _are_known(self, references: Iterable[Reference]) -> bool:
        return all(
            each.path and each.path[0] in self._known.get(each.root, ()) for each in references
        )
