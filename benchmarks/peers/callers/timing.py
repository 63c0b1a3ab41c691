"""Makes one call, then as many as REPLIES says, and prints their mean CPU time."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable


async def measure(ask: Callable[[], Awaitable[list[str]]]) -> None:
    """Print a call's mean CPU time. `ask` makes a call and returns the pieces that streamed."""
    assert "".join(await ask()) == os.environ["EXPECTED"]
    if replies := int(os.environ["REPLIES"]):
        began = time.process_time()
        for _ in range(replies):
            assert len(await ask()) >= 300
        await asyncio.sleep(0.1)  # Work that a library leaves to other threads counts too.
        print((time.process_time() - began) / replies)
