"""Scripted backends. Making one replaces every model, and the clock, until the test ends."""

import asyncio
import inspect
import time
from contextlib import ExitStack

from ctxflow.concurrency.clock import use_clock
from ctxflow.concurrency.portal import run_blocking
from ctxflow.data.messages import Reply
from ctxflow.models.backend import Backend
from ctxflow.models.registry import built_in_backend, use_backend
from support.virtual_time import now

_in_use = []


def restore_models():
    """Restore the real models, first cancelling background work that would otherwise call them."""
    if _in_use:
        run_blocking(_cancel_other_tasks())
    while _in_use:
        _in_use.pop().close()


async def _cancel_other_tasks():
    if others := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in others:
            task.cancel()
        await asyncio.wait(others, timeout=1)


class _Scripted(Backend):
    """A backend whose models keep their real window and concurrency limit."""

    def __init__(self):
        self.calls = []
        _in_use.append(stack := ExitStack())
        stack.enter_context(use_backend(self))
        stack.enter_context(use_clock(lambda: self.now()))

    def window(self, model):
        return built_in_backend(model.name).window(model)

    def default_concurrency(self, model):
        return built_in_backend(model.name).default_concurrency(model)


class ScriptedReplies(_Scripted):
    """A backend whose replies come from functions.

    Each keyword defines a model `test/NAME` as a function, sync or async, from the last message to
    the reply. Any other model replies with `re: ` and the message. `ahead` moves the clock forward.
    """

    def __init__(self, **replies):
        self.replies = replies
        self.ahead = 0
        super().__init__()

    def now(self):
        return time.time() + self.ahead

    async def prepare(self, model, reporter):
        await asyncio.sleep(0)

    async def generate(self, model, messages, listener):
        name = model.name.removeprefix("test/")
        self.calls.append((name, [message.to_dict() for message in messages]))
        text = self.replies.get(name, "re: {}".format)(messages[-1].content)
        text = await text if inspect.isawaitable(text) else text
        return text if isinstance(text, Reply) else Reply(model.name, text, "stop", 3, 2)

    def prompts(self, name):
        return [messages[-1]["content"] for model, messages in self.calls if model == name]


class TimedModels(_Scripted):
    """Models for virtual time: `test/2` takes two seconds, and echoes.

    `faults` holds errors to raise first, by model.
    """

    def __init__(self, faults=None, loading=0):
        self.faults = faults or {}
        self.loading = loading
        super().__init__()

    def now(self):
        return 1_800_000_000 + now()

    async def prepare(self, model, reporter):
        if now() < self.loading:
            await asyncio.sleep(self.loading - now())

    async def generate(self, model, messages, listener):
        self.calls.append((now(), model.name, messages[-1].content))
        await asyncio.sleep(float(model.name.partition("/")[2] or 0))
        if self.faults.get(model.name):
            raise self.faults[model.name].pop(0)
        return Reply(model.name, messages[-1].content, input_tokens=3, output_tokens=2)
