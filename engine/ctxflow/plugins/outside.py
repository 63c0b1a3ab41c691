"""The producer of a slot with `outside: true`."""

import asyncio
from typing import Any

from ctxflow.concurrency.threads import engine_threads
from ctxflow.plugins.context import RunContext
from ctxflow.plugins.producer import Producer

_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 0.25


async def _wait_for_push(context: RunContext, slot: str) -> Any:
    """Poll the store until a value is pushed, since another process may receive the push."""
    pause = _FIRST_PAUSE_SECONDS
    while not (found := await engine_threads.run(lambda: context.memory._pushed(slot))):
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
    return found[-1]


OUTSIDE = Producer(_wait_for_push, "outside")
