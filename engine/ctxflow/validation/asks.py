"""Checks each `ask` step's default, and that its flow can wait for a person."""

from ctxflow.errors.diagnostics import Findings
from ctxflow.graph.dag import Dag
from ctxflow.language.spec import AskStepSpec, StepSpec
from ctxflow.replies.answers import read_answer


def check(dag: Dag, findings: Findings) -> None:
    for step in dag.flow.steps.values():
        if isinstance(step, AskStepSpec) and step.default is not None:
            try:
                read_answer(step.default, step.schema)
            except ValueError as error:
                fix = "change the `default`, or the step's `schema`"
                findings.error(step.default_at, f"the default answer {error}", fix)
        elif isinstance(step, StepSpec) and step.relay:
            others = (each for inner in dag.walk() for each in inner.flow.steps.values())
            for ask in (each for each in others if isinstance(each, AskStepSpec)):
                message = f"a flow that relays cannot wait for the answer to {ask.label}"
                findings.error(ask.at, message, "let the calling agent ask, or remove `relay`")
