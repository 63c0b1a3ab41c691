"""Every name that a flow reads exists, and secrets stay inside `with`."""

from collections.abc import Collection

from ctxflow.diagnostics import Findings, suggest
from ctxflow.graph.dag import Dag
from ctxflow.language.spec import FlowSpec, NodeSpec, SlotSpec
from ctxflow.templates.analysis import ROOTS
from ctxflow.templates.template import Reference, references_in

RUN_FIELDS = ("id", "user", "session", "agent", "client")
STEP_FIELDS = ("text", "code")


def check(dag: Dag, findings: Findings) -> None:
    flow = dag.flow
    declared: dict[str, Collection[str]] = {
        "inputs": flow.inputs,
        "slots": flow.slots,
        "steps": flow.steps,
        "secrets": flow.secrets,
    }
    for node in dag.nodes.values():
        in_with = set(references_in(node.arguments)) if isinstance(node, SlotSpec) else set()
        for reference in node.references():
            if reference.root == "secrets" and reference not in in_with:
                message = "secrets can be used only in a slot's `with`"
                findings.error(reference.at, message, "pass it to the producer that needs it")
            elif problem := _problem(reference, declared):
                findings.error(reference.at, *problem)
        _check_named_nodes(node, flow, findings)


def _problem(reference: Reference, declared: dict[str, Collection[str]]) -> tuple[str, str] | None:
    root, path = reference.root, reference.path
    if root not in ROOTS:
        if _follows_hyphen(root, reference, declared):
            return None
        fix = "write `true` or `false`" if root.lower() in ("yes", "no", "on", "off") else ""
        return f"unknown name `{root}`", _elsewhere(root, declared) or fix or suggest(root, ROOTS)
    if not path or root == "now":
        return None
    name = path[0]
    if root == "run":
        unknown = name not in RUN_FIELDS
        return (f"`run` has no field `{name}`", suggest(name, RUN_FIELDS)) if unknown else None
    if name not in declared[root]:
        hyphenated = next((each for each in declared[root] if each.startswith(f"{name}-")), None)
        if hyphenated and f"{root}.{hyphenated}" in reference.template.text:
            fix = f"write `{root}['{hyphenated}']`; after a dot, a hyphen is a minus"
        else:
            declare = f"declare it under `{root}`"
            fix = _elsewhere(name, declared) or suggest(name, declared[root], declare)
        return f"unknown {root[:-1]} `{name}`", fix
    if root == "steps" and path[1:] and path[1] not in STEP_FIELDS:
        return f"a step has no field `{path[1]}`", suggest(path[1], STEP_FIELDS)
    return None


def _elsewhere(name: str, declared: dict[str, Collection[str]]) -> str:
    homes = (root for root, names in declared.items() if name in names)
    return next((f"did you mean `{root}.{name}`?" for root in homes), "")


def _follows_hyphen(word: str, reference: Reference, declared: dict[str, Collection[str]]) -> bool:
    """The `code` of `steps.write-code`, which is reported once, at `write`."""
    return f"-{word}" in reference.template.text and any(
        f"-{word}" in name and f"{root}.{name}" in reference.template.text
        for root, names in declared.items()
        for name in names
    )


def _check_named_nodes(node: NodeSpec, flow: FlowSpec, findings: Findings) -> None:
    for need in node.needs:
        if need.text not in flow.steps:
            fix = suggest(need.text, flow.steps, "add that step")
            if need.text.removeprefix("slots.") in flow.slots:
                fix = "`needs` takes steps; to wait for a slot, read it in a template"
            findings.error(need.at, f"unknown step `{need.text}`", fix)
    for slot_id, override in node.overrides.items():
        name = slot_id.removeprefix("slots.")
        if name not in flow.slots:
            fix = suggest(name, flow.slots, "declare it under `slots`")
            findings.error(override.at, f"unknown slot `{name}`", fix)
