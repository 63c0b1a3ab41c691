"""Calls the plugins' hooks."""

import asyncio

from ctxflow import events
from ctxflow.errors import CtxflowError
from ctxflow.plugins.call import Call
from ctxflow.plugins.calling import call_plugin
from ctxflow.plugins.hook import Hook, Moment
from ctxflow.runtime.plugin_calls.run_context import hook_context
from ctxflow.runtime.run_state import RunState

_SECONDS = 30.0


async def call_hooks(run: RunState, moment: Moment, event: events.Event) -> None:
    for hook in run.request.hooks:
        if moment in hook.moments:
            await _call(run, hook, event)


async def _call(run: RunState, hook: Hook, event: events.Event) -> None:
    def say(message: str) -> None:
        run.stream.notice(f"hook `{hook.name}`: {message}")

    given = dict.fromkeys([*hook.signature.parameters][:1], event)
    try:
        async with asyncio.timeout(_SECONDS):
            await call_plugin(hook, given.copy, Call(run.flow.folder, say), hook_context(run))
    except TimeoutError:
        say(f"it had not returned after {_SECONDS:.0f}s, and the run went on")
    except CtxflowError as error:
        say(f"it failed: {error}")
