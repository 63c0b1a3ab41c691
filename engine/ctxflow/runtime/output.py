"""A run's output."""

from ctxflow.errors import CtxflowError
from ctxflow.language.spec import OUTPUT, CallSpec, WorkerSpec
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


def is_answer(run: RunState, step: WorkerSpec) -> bool:
    """Whether the step's text, if it succeeds, is sure to be the output."""
    output, call = run.flow.output.value, run.dag.block
    if not step.terms.required:
        return False
    if run.caller and not (isinstance(call, CallSpec) and is_answer(run.caller, call)):
        return False
    if output is None:
        for later in reversed(run.flow.steps.values()):
            if run.status(later.id) != "skipped":
                return later is step
    written = "".join(output.text.split()) if isinstance(output, Template) else ""
    return written in (f"{{{{{step.id}{field}}}}}" for field in ("", ".text", ".output"))
