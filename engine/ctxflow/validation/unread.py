"""Warns of declarations that have no effect."""

import re

from ctxflow.errors.diagnostics import Findings, closest
from ctxflow.graph.dag import Dag


def check(dag: Dag, findings: Findings) -> None:
    flow = dag.flow
    maybe_read = _possibly_read_slots(dag) if findings.has_errors else set()
    for slot in flow.slots.values():
        if not dag.graph.out_degree(slot.id) and not slot.publish and slot.name not in maybe_read:
            fix = f"use it in a template as {{{{ {slot.id} }}}}, or remove it"
            findings.warning(slot.at, f"nothing reads {slot.label}", fix)
    for step in flow.steps.values():
        for slot_id, override in step.overrides.items():
            slot_name = slot_id.removeprefix("slots.")
            unread = slot_id not in dag.reads[step.id].all and slot_name not in maybe_read
            if unread and dag.find(slot_id):
                message = f"{step.label} does not read slot `{slot_name}`, so this changes nothing"
                findings.warning(override.at, message, f"use {{{{ {slot_id} }}}} in the step")
    if not flow.steps and flow.output.value is None and not findings.has_errors:
        message = "the flow has no steps and no `output`, so a run returns nothing"
        findings.warning(flow.output.at, message, "add a step, or an `output` that reads a slot")


def _possibly_read_slots(dag: Dag) -> set[str | None]:
    """Return the slots that a misspelt reference, or an invalid part of the file, may read."""
    names: set[str | None] = set()
    names.update(re.findall(r"slots\W{1,2}(\w+)", dag.flow.output.at.source.text))
    for node in dag.nodes.values():
        for reference in node.references():
            names.update((reference.root, *reference.path[:1]))
            if (
                reference.root == "slots"
                and reference.path
                and reference.path[0] not in dag.flow.slots
            ):
                names.add(closest(reference.path[0], dag.flow.slots))
    return names
