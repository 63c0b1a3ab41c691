"""A run's output."""

from ctxflow.errors import CtxflowError
from ctxflow.language.spec import CallSpec, WorkerSpec
from ctxflow.runtime.run_state import RunState
from ctxflow.runtime.views import done
from ctxflow.scheduler.plan import Outcome
from ctxflow.templates.template import Template, evaluate_all


def make_output(run: RunState) -> Outcome:
    if run.request.dry_run:
        return done(None)
    output = run.flow.output
    for step in run.flow.steps.values() if run.past else ():
        if run.past and step.terms.required and run.status(step.id) == "cancelled":
            raise CtxflowError(run.past.error)
    view = run.view(output)
    if output.value is not None:
        run.commit(output, view)
        return done(run.masked(output, evaluate_all(output.value, view.scope)))
    run.note_view(output, view)
    for step in reversed(run.flow.steps.values()):
        if view.found[step.id] == "done":
            return done(str(view.scope.names["steps"][step.name]))
        run.went_without(output, step.id, view.found[step.id])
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
