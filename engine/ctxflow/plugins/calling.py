"""Calls a plugin once, and turns whatever happens into a value or a plain error."""

import asyncio
import inspect
import time
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator, Mapping
from functools import partial
from typing import Any

from ctxflow.concurrency.threads import DaemonPool
from ctxflow.data import limits
from ctxflow.data.durations import format_duration
from ctxflow.errors import CtxflowError, ProducerError, Suspended
from ctxflow.plugins.call import Call, current_call
from ctxflow.plugins.context import RunContext
from ctxflow.plugins.crashes import describe_crash
from ctxflow.plugins.declared import Plugin

BLOCKING_SECONDS = 0.2

# Optional producers have their own pool: late ones pile up in a busy process, and would otherwise
# take the threads that required ones need.
_threads = {optional: DaemonPool(limits.PRODUCER_THREADS) for optional in (False, True)}


def call_producer(
    producer: Plugin, arguments: Mapping[str, Any], call: Call, context: RunContext | None
) -> Coroutine[Any, Any, Any]:
    return call_plugin(producer, partial(producer.signature.bind, arguments), call, context)


async def call_plugin(
    plugin: Plugin, bind: Callable[[], dict[str, Any]], call: Call, context: RunContext | None
) -> Any:
    """Call a plugin and return its frozen value. A crash is raised as a ProducerError.

    `bind` returns the plugin's arguments, apart from the run context.
    """
    token = current_call.set(call)
    try:
        bound = bind()
        if plugin.signature.context_name:
            bound[plugin.signature.context_name] = context
        if plugin.is_async:
            returned = plugin.function(**bound)
        else:
            returned = await _threads[call.optional].run(lambda: _call_sync(plugin, bound))
        if plugin.is_async or inspect.isawaitable(returned):
            returned = plugin.value_of(await _warn_if_blocking(returned, plugin.kind, call.warn))
        return returned
    except (CtxflowError, GeneratorExit, Suspended):
        raise
    except BaseException as error:  # This includes SystemExit and Rust extensions' panics.
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        raise ProducerError(describe_crash(error, plugin.filename)) from error
    finally:
        current_call.reset(token)


def _call_sync(plugin: Plugin, bound: dict[str, Any]) -> Any:
    try:
        returned = plugin.function(**bound)
    except StopIteration as error:  # A future cannot be given StopIteration as its exception.
        raise ProducerError(describe_crash(error, plugin.filename)) from error
    return returned if inspect.isawaitable(returned) else plugin.value_of(returned)


@types.coroutine
def _warn_if_blocking(
    awaitable: Awaitable[Any], kind: str, warn: Callable[[str], None]
) -> Generator[Any, Any, Any]:
    """Await a plugin, and warn once if it blocks the event loop for `BLOCKING_SECONDS`."""
    steps = awaitable.__await__()
    resume: Callable[[Any], Any] = steps.send
    sent: Any = None
    warned = False
    while True:
        began = time.perf_counter()
        try:
            waiting_on = resume(sent)
        except StopIteration as stop:
            return stop.value
        finally:
            held = time.perf_counter() - began
            if held >= BLOCKING_SECONDS and not warned:
                warned = True
                warn(
                    f"its async {kind} blocked the event loop for {format_duration(held)}, "
                    "holding up the whole run; make it a plain `def`, which gets its own thread, "
                    "or move the slow part to `asyncio.to_thread`"
                )
        try:
            resume, sent = steps.send, (yield waiting_on)
        except BaseException as error:
            resume, sent = steps.throw, error
