"""Computes a flow's output."""

from contextlib import suppress
from typing import Any

from ctxflow.errors import CtxflowError
from ctxflow.events.result import UNFINISHED
from ctxflow.language.spec import OUTPUT, ToolStepSpec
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


def output_after_failed_write(frame: Frame) -> Any:
    """Return the output of a run that only failed to write a file, so that its work is not lost.

    Returns None if anything else failed or is unfinished, or if the output reads the failed step.
    """
    output, failed = frame.flow.output, frame.dag.nodes.get(frame.scheduler.halted_by or "")
    tool = failed.call.tool if isinstance(failed, ToolStepSpec) else None
    if not (tool and tool.needs == "write"):
        return None
    steps = [step for step in frame.flow.steps.values() if step is not failed]
    needed = [step.id for step in steps if step.read_options.required]
    if output.value is not None:
        needed += (n for n, options in frame.dag.reads[OUTPUT].body.items() if options.required)
    if any(frame.status(each) in ("failed", *UNFINISHED) for each in needed):
        return None
    if output.value is None:
        texts = [str(frame.value(step.id)) for step in steps if frame.status(step.id) == "done"]
        return texts[-1] if texts else None
    with suppress(CtxflowError):
        return frame.run.masker.value(evaluate_all(output.value, frame.view(output).scope))
    return None
