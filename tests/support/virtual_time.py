"""An event loop whose clock jumps to the next timer, and scripted models to run on it."""

import asyncio
import os
import selectors
from unittest.mock import patch

import ctxflow
from ctxflow.data.messages import Reply
from ctxflow.runtime.effects import Effects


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
    """With no record, since this loop cannot wait for the thread that would write it."""
    unrecorded = patch.dict(os.environ, CTXFLOW_KEEP_RUNS="0")
    with unrecorded, asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(coroutine)


def now():
    return asyncio.get_running_loop().time()


class ScriptedModels(Effects):
    """`test/2` takes two seconds and echoes. `faults` holds errors to raise first, by model."""

    def __init__(self, faults=None, loading=0):
        self.calls = []
        self.faults = faults or {}
        self.loading = loading

    def now(self):
        return 1_800_000_000 + now()

    async def prepare(self, model, reporter):
        if now() < self.loading:
            await asyncio.sleep(self.loading - now())

    async def generate(self, model, messages, on_text):
        self.calls.append((now(), model.name, messages[-1].content))
        await asyncio.sleep(float(model.name.partition("/")[2] or 0))
        if self.faults.get(model.name):
            raise self.faults[model.name].pop(0)
        return Reply(model.name, messages[-1].content, input_tokens=3, output_tokens=2)


def scripted(flow, **options):
    flow._effects = ScriptedModels(**options)
    return flow._effects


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
