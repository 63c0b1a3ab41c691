"""Checks that names in a loop do not shadow others, and that a sub-flow gets its inputs."""

from ctxflow.errors.diagnostics import Findings, meant_names, suggest
from ctxflow.graph.dag import Dag
from ctxflow.language.spec import OUTPUT, RepeatSpec, SubFlowSpec
from ctxflow.templates.template import Template, without_contents


def check(dag: Dag, findings: Findings) -> None:
    if isinstance(dag.block, RepeatSpec) and dag.outer:
        for node in dag.nodes.values():
            if node.id != OUTPUT and dag.outer.find(node.id):
                message = f"there is also a {node.label} outside this loop"
                findings.error(node.at, message, "rename one of them")
    for step in dag.flow.steps.values():
        if isinstance(step, SubFlowSpec) and step.is_parsed:
            _check_call(step, dag, findings)


def _check_call(call: SubFlowSpec, dag: Dag, findings: Findings) -> None:
    inputs = call.body.inputs
    for name, value in call.arguments.items():
        if name not in inputs:
            fix = suggest(name, inputs, "declare it there under `inputs`")
            findings.error(call.positions[name], f"{call.path.text} has no input `{name}`", fix)
        elif value is not None and not isinstance(value, Template):
            try:
                inputs[name].convert(without_contents(value), dag.flow.folder)
            except ValueError as error:
                findings.error(call.positions[name], f"`{name}` {error}", "change the value")
    given = meant_names(call.arguments, inputs)
    for name, declared in inputs.items():
        if declared.required and name not in given:
            message = f"{call.path.text} needs the input `{name}`"
            findings.error(call.path.at, message, f"add `{name}` under `with`")
