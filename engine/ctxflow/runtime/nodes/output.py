"""Computes a flow's output."""

from ctxflow.errors import CtxflowError
from ctxflow.runtime.frame import Frame
from ctxflow.runtime.reporting import (
    mask_secrets,
    record_optional_reads,
    report_missing,
    report_view,
)
from ctxflow.runtime.views import done
from ctxflow.scheduler.plan import Outcome
from ctxflow.templates.template import evaluate_all


def make_output(frame: Frame) -> Outcome:
    if frame.run.config.dry_run:
        return done(None)
    output = frame.flow.output
    if frame.run.past:
        for step in frame.flow.steps.values():
            if step.read_options.required and frame.status(step.id) == "cancelled":
                raise CtxflowError(frame.run.past.error)
    view = frame.view(output)
    if output.value is not None:
        report_view(frame, output, view)
        return done(mask_secrets(frame, output, evaluate_all(output.value, view.scope)))
    record_optional_reads(frame, output, view)
    for step in reversed(frame.flow.steps.values()):
        if view.found[step.id] == "done":
            return done(str(view.scope.names["steps"][step.name]))
        report_missing(frame, output, step.id, view.found[step.id])
    fix = "check each step's `when`" if frame.flow.steps else "add a step"
    raise CtxflowError(f"no step ran, so there is nothing to give; {fix}, or add an `output`")
