"""Checks that every name a flow reads exists, and that secrets are read only inside `with`."""

from collections.abc import Collection, Mapping
from typing import Any

from ctxflow.errors.diagnostics import Findings, suggest
from ctxflow.graph.dag import Dag
from ctxflow.language.spec import (
    ForEachSpec,
    NodeSpec,
    PluginCheck,
    RepeatSpec,
    SlotSpec,
    Step,
    StepSpec,
    ToolStepSpec,
)
from ctxflow.templates.analysis import LOOP_FIELDS, ROOTS, RUN_FIELDS
from ctxflow.templates.template import Reference, references_in
from ctxflow.validation.step_fields import Problem, field_problem


def check(dag: Dag, findings: Findings) -> None:
    flows = [each.flow for each in dag.enclosing()][::-1]
    steps = {name: step for flow in flows for name, step in flow.steps.items()}
    declared: dict[str, Collection[str]] = {
        "inputs": dag.flow.inputs,
        "slots": dict.fromkeys(name for flow in flows for name in flow.slots),
        "steps": steps,
        "secrets": dag.flow.secrets,
    }
    for node in dag.nodes.values():
        in_plugin_arguments = set(references_in(_plugin_arguments(node)))
        for reference in node.references():
            root, path = reference.root, reference.path
            problem: Problem | None
            if root == "secrets" and reference not in in_plugin_arguments:
                message = "secrets can be used only in the `with` of a producer or tool"
                problem = message, "pass it to the plugin that needs it"
            elif root in ("item", "loop"):
                problem = _item_or_loop_problem(reference, dag)
            elif root == "steps" and path and path[0] in steps:
                problem = field_problem(steps[path[0]], path[1:])
            else:
                problem = _step_in_loop_problem(reference, steps)
                problem = problem or _unknown_name_problem(reference, declared)
            if problem:
                findings.error(reference.at, *problem)
        _check_named_nodes(node, declared, findings)


def _plugin_arguments(node: NodeSpec) -> list[Any]:
    if isinstance(node, StepSpec):
        checks = (check for check in node.checks if isinstance(check, PluginCheck))
        return [*(check.arguments for check in checks), *(tool.arguments for tool in node.tools)]
    if isinstance(node, ToolStepSpec):
        return [node.call.arguments]
    return [node.arguments] if isinstance(node, SlotSpec) else []


def _unknown_name_problem(
    reference: Reference, declared: dict[str, Collection[str]]
) -> tuple[str, str] | None:
    root, path = reference.root, reference.path
    if root not in ROOTS:
        if _follows_hyphen(root, reference, declared):
            return None
        if root in RUN_FIELDS:
            fix = f"did you mean `run.{root}`?"
        elif root.lower() in ("yes", "no", "on", "off"):
            fix = "write `true` or `false`"
        else:
            fix = suggest(root, ROOTS)
        return f"unknown name `{root}`", _suggest_other_root(root, declared) or fix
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
            fix = _suggest_other_root(name, declared) or suggest(name, declared[root], declare)
        return f"unknown {root[:-1]} `{name}`", fix
    return None


def _step_in_loop_problem(reference: Reference, steps: Mapping[str, Step]) -> Problem | None:
    name = "".join(reference.path[:1]) if reference.root == "steps" else ""
    for loop in steps.values() if name else ():
        if isinstance(loop, RepeatSpec) and name in loop.body.steps:
            return f"step `{name}` is inside a loop", f"write `{loop.id}.{name}`"
    return None


def _item_or_loop_problem(reference: Reference, dag: Dag) -> Problem | None:
    blocks = [each.block for each in dag.enclosing()]
    if reference.root == "item":
        if any(isinstance(block, ForEachSpec) for block in blocks):
            return None
        return "there is no `item` here", "use it in a `for_each` step, outside its `when`"
    loop = next((block for block in blocks if isinstance(block, RepeatSpec)), None)
    if loop is None:
        return "there is no `loop` here", "use it only inside a `repeat`"
    field, *rest = reference.path or ("",)
    if field not in LOOP_FIELDS:
        return f"`loop` has no field `{field}`", suggest(field, LOOP_FIELDS)
    if not rest:
        return None
    if field == "round" or rest[0] not in loop.body.steps:
        return f"this loop has no step `{rest[0]}`", suggest(rest[0], loop.body.steps)
    return field_problem(loop.body.steps[rest[0]], rest[1:])


def _suggest_other_root(name: str, declared: dict[str, Collection[str]]) -> str:
    roots = (root for root, names in declared.items() if name in names)
    return next((f"did you mean `{root}.{name}`?" for root in roots), "")


def _follows_hyphen(word: str, reference: Reference, declared: dict[str, Collection[str]]) -> bool:
    """Return whether `word` is like the `code` of `steps.write-code`.

    Jinja reads that as a subtraction of two unknown names. It is reported once, at `write`.
    """
    return f"-{word}" in reference.template.text and any(
        f"-{word}" in name and f"{root}.{name}" in reference.template.text
        for root, names in declared.items()
        for name in names
    )


def _check_named_nodes(
    node: NodeSpec, declared: Mapping[str, Collection[str]], findings: Findings
) -> None:
    slots, steps = declared["slots"], declared["steps"]
    for need in node.needs:
        if need.text not in steps:
            fix = suggest(need.text, steps, "add that step")
            if need.text.removeprefix("slots.") in slots:
                fix = "`needs` takes steps; to wait for a slot, read it in a template"
            findings.error(need.at, f"unknown step `{need.text}`", fix)
    for slot_id, override in node.overrides.items():
        name = slot_id.removeprefix("slots.")
        if name not in slots:
            fix = suggest(name, slots, "declare it under `slots`")
            findings.error(override.at, f"unknown slot `{name}`", fix)
