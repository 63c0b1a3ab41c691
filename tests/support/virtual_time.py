"""An event loop whose clock jumps to the next timer."""

import asyncio
import os
import selectors
from unittest.mock import patch

import ctxflow


class _Jumping(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        if timeout is None:
            raise AssertionError("deadlock: every task waits, and no timer is set")
        self.now += timeout
        return super().select(0)


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = _Jumping()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now


def virtually(coroutine):
    """Run a coroutine in virtual time.

    Runs keep no record, since this loop cannot wait for the thread that would write it.
    """
    unrecorded = patch.dict(os.environ, CTXFLOW_KEEP_RUNS="0")
    with unrecorded, asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(coroutine)


def now():
    return asyncio.get_running_loop().time()


def declare_after():
    """Declare the producer `after`, and return the list of its calls as (time, value)."""
    calls = []

    @ctxflow.producer
    async def after(seconds: float = 0, value="v", fail: int = 0):
        calls.append((now(), value))
        tries = sum(seen == value for _, seen in calls)
        await asyncio.sleep(seconds)
        if tries <= fail:
            raise RuntimeError("scripted failure")
        return value

    return calls
