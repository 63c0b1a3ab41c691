"""Explains why a frame failed."""

from ctxflow.language.spec import ForEachSpec, label_of
from ctxflow.runtime.frame import Frame
from ctxflow.scheduler.plan import DONE


def failure_of(frame: Frame) -> str | None:
    """Describe the failure that ended the frame, traced back to the node where it began."""
    outcomes, halted_by = frame.scheduler.outcomes, frame.scheduler.halted_by
    if frame.abort_reason:
        return frame.abort_reason
    if halted_by is None:
        return "\n".join(dry_run_failures(frame)) or None
    origin = halted_by
    while cause := outcomes[origin].cause:
        origin = cause
    if isinstance(frame.dag.block, ForEachSpec):
        return frame.error_of(origin)
    needed = "" if origin == halted_by else f", which {label_of(halted_by)} requires,"
    return f"{label_of(origin)}{needed} failed: {frame.error_of(origin)}"


def dry_run_failures(frame: Frame) -> list[str]:
    """List the failures that a dry run continued past, in this frame and its children."""
    own = [
        f"{label_of(frame.stream.path_of(node_id))} failed: {outcome.value.error}"
        for node_id, outcome in frame.scheduler.outcomes.items()
        if node_id in frame.dag.nodes and outcome.state is DONE and outcome.value.error
    ]
    return [*own, *frame.dry_run_failures]
