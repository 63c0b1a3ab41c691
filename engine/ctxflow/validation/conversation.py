"""`conversation` names an input and a reply that exist, and no two nodes publish one note."""

from ctxflow.errors.diagnostics import Findings, suggest
from ctxflow.graph.dag import Dag
from ctxflow.language.spec import ConversationSpec, FlowSpec, SlotSpec, SubFlowSpec
from ctxflow.validation.step_fields import field_problem


def check(dag: Dag, findings: Findings) -> None:
    flow = dag.flow
    is_whole = dag.block is None or (isinstance(dag.block, SubFlowSpec) and dag.block.is_readable)
    if flow.conversation and is_whole:
        _check_input(flow, flow.conversation, findings)
        _check_output(flow, flow.conversation, findings)
        _check_source(flow, flow.conversation, findings)
    publishers: dict[str, str] = {}
    for step in (*flow.slots.values(), *flow.steps.values()):
        field = step.publish and step.publish.field
        if field and not isinstance(step, SlotSpec) and (problem := field_problem(step, [field])):
            findings.error(step.at, *problem)
        if step.publish and not (step.when or step.needs):
            name = step.publish.name
            if (first := publishers.setdefault(name.text, step.label)) != step.label:
                message = f"{first} publishes `{name.text}` too, and this would always replace it"
                findings.warning(name.at, message, "give one of the notes another name")


def _check_input(flow: FlowSpec, conversation: ConversationSpec, findings: Findings) -> None:
    name = conversation.input
    declared = flow.inputs.get(name.text)
    if declared is None:
        fix = suggest(name.text, flow.inputs, "declare it under `inputs`")
        findings.error(name.at, f"unknown input `{name.text}`", fix)
    elif declared.type == "file":
        message = f"`{name.text}` is a file, so its path would be saved as the user's words"
        findings.error(name.at, message, "name an input of text")
    elif declared.remember:
        message = f"`{name.text}` is remembered, so an old question could be asked again"
        findings.error(name.at, message, "remove its `remember`")


def _check_source(flow: FlowSpec, conversation: ConversationSpec, findings: Findings) -> None:
    known = {"run": ("user", "session", "agent", "client"), "secrets": flow.secrets}
    for reference in conversation.source.references() if conversation.source else ():
        if not reference.path or reference.path[0] not in known.get(reference.root, ()):
            name = ".".join((reference.root, *reference.path[:1]))
            names = [f"{root}.{each}" for root, fields in known.items() for each in fields]
            findings.error(reference.at, f"a source cannot read `{name}`", suggest(name, names))


def _check_output(flow: FlowSpec, conversation: ConversationSpec, findings: Findings) -> None:
    output, name = flow.output.value, conversation.output
    if not isinstance(output, dict):
        if name:
            findings.error(name.at, "the flow's `output` is not a mapping", "remove this key")
    elif name is None:
        fix = f"name the key that holds the reply, as in `output: {next(iter(output), 'reply')}`"
        findings.error(conversation.input.at, "the flow's `output` is a mapping", fix)
    elif name.text not in output:
        findings.error(name.at, f"the output has no key `{name.text}`", suggest(name.text, output))
