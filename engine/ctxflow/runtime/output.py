"""A run's output."""

from ctxflow.errors import CtxflowError
from ctxflow.language.spec import OUTPUT, StepSpec
from ctxflow.runtime.state import RunState, done
from ctxflow.scheduler.plan import Outcome
from ctxflow.templates.template import Template, evaluate_all


def make_output(run: RunState) -> Outcome:
    if run.request.dry_run:
        return done(None)
    output = run.flow.output
    if output.value is not None:
        view = run.view(run.dag.reads[OUTPUT].body)
        run.commit(output, view)
        return done(run.masked(output, evaluate_all(output.value, view.scope)))
    for step in reversed(run.flow.steps.values()):
        status = run.status(step.id)
        if status == "done":
            return done(str(run.scheduler.outcomes[step.id].value.value))
        run.went_without(output, step.id, status)
    fix = "check each step's `when`" if run.flow.steps else "add a step"
    raise CtxflowError(f"no step ran, so there is nothing to give; {fix}, or add an `output`")


def is_answer(run: RunState, step: StepSpec) -> bool:
    """Whether the step's text, if it succeeds, is sure to be the output."""
    output = run.flow.output.value
    if not step.terms.required:
        return False
    if output is None:
        for later in reversed(run.flow.steps.values()):
            if run.status(later.id) != "skipped":
                return later is step
    written = "".join(output.text.split()) if isinstance(output, Template) else ""
    return written in (f"{{{{{step.id}}}}}", f"{{{{{step.id}.text}}}}")
