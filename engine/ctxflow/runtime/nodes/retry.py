"""Applies a loop's or a sub-flow's `timeout` and `retry` to the whole of it."""

import asyncio
import math

from ctxflow.data.durations import format_duration
from ctxflow.errors import CtxflowError
from ctxflow.language.spec import BlockSpec
from ctxflow.runtime.frame import Frame
from ctxflow.scheduler.plan import Outcome
from ctxflow.scheduler.scheduler import Job


async def with_retries(frame: Frame, step: BlockSpec, attempt: Job) -> Outcome:
    for failures in range(1, step.retry.times + 1):
        try:
            return await _timed(step, attempt)
        except CtxflowError as error:
            if frame.scheduler.halted_by:
                raise
            pause = step.retry.backoff(failures)
            frame.stream.notice(f"{step.label}: {error}; trying again in {format_duration(pause)}")
        await asyncio.sleep(pause)
    return await _timed(step, attempt)


async def _timed(step: BlockSpec, attempt: Job) -> Outcome:
    try:
        async with asyncio.timeout(None if math.isinf(step.timeout) else step.timeout):
            return await attempt()
    except TimeoutError:
        limit = format_duration(step.timeout)
        raise CtxflowError(f"timed out after {limit}; raise the step's `timeout`") from None
