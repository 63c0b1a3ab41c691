"""Calls the plugins' hooks."""

import asyncio

from ctxflow import events
from ctxflow.errors import CtxflowError
from ctxflow.plugins.call import Call
from ctxflow.plugins.calling import call_plugin
from ctxflow.plugins.hook import Hook, HookPoint
from ctxflow.runtime.frame import Frame
from ctxflow.runtime.plugin_calls.run_context import hook_context

_SECONDS = 30.0


async def call_hooks(frame: Frame, moment: HookPoint, event: events.Event) -> None:
    for hook in frame.run.hooks:
        if moment in hook.moments:
            await _call(frame, hook, event)


async def _call(frame: Frame, hook: Hook, event: events.Event) -> None:
    def notice(message: str) -> None:
        frame.stream.notice(f"hook `{hook.name}`: {message}")

    given = dict.fromkeys([*hook.signature.parameters][:1], event)
    try:
        async with asyncio.timeout(_SECONDS):
            await call_plugin(
                hook, given.copy, Call(frame.flow.folder, notice), hook_context(frame)
            )
    except TimeoutError:
        notice(f"it had not returned after {_SECONDS:.0f}s, and the run went on")
    except CtxflowError as error:
        notice(f"it failed: {error}")
