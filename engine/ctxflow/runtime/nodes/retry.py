"""Applies `retry` to a step that calls no model itself, and `timeout` to a loop or a sub-flow."""

import asyncio
import math

from ctxflow.data.durations import format_duration
from ctxflow.errors import CtxflowError
from ctxflow.journal.entries import TryFailed
from ctxflow.language.spec import BlockSpec, ToolStepSpec
from ctxflow.runtime.frame import Frame
from ctxflow.scheduler.plan import Outcome
from ctxflow.scheduler.scheduler import Job


async def with_retries(frame: Frame, step: BlockSpec, attempt: Job) -> Outcome:
    for failures in range(failed_tries(frame, step) + 1, step.retry.times + 1):
        try:
            return await _timed(step, attempt)
        except CtxflowError as error:
            if frame.scheduler.halted_by:
                raise
            reason = str(error)
        await back_off(frame, step, failures, reason)
    return await _timed(step, attempt)


def failed_tries(frame: Frame, step: BlockSpec | ToolStepSpec) -> int:
    """Return how many tries the step had used before its run waited for a person."""
    past = frame.run.past
    return past.failed_tries(frame.stream.path_of(step.id)) if past else 0


async def back_off(
    frame: Frame, step: BlockSpec | ToolStepSpec, failures: int, reason: str
) -> None:
    """Report a failed try, and pause before the next."""
    stream, pause = frame.stream, step.retry.backoff(failures)
    stream.record(TryFailed(stream.now(), stream.path_of(step.id)))
    stream.notice(f"{step.label}: {reason}; trying again in {format_duration(pause)}")
    await asyncio.sleep(pause)


async def _timed(step: BlockSpec, attempt: Job) -> Outcome:
    try:
        async with asyncio.timeout(None if math.isinf(step.timeout) else step.timeout):
            return await attempt()
    except TimeoutError:
        limit = format_duration(step.timeout)
        raise CtxflowError(f"timed out after {limit}; raise the step's `timeout`") from None
