"""The event loop behind the blocking API, and tasks that outlive their run.

All blocking runs share it. So they share computations and concurrency limits, whichever thread
they come from, and work that outlives a run can finish.
"""

import asyncio
import contextvars
import os
import threading
from collections.abc import Coroutine, Hashable
from concurrent import futures
from contextlib import suppress
from typing import Any, TypeVar

from ctxflow.concurrency.threads import DaemonPool
from ctxflow.errors import CtxflowError

T = TypeVar("T")

_THREAD_NAME = "ctxflow-loop"
_WIND_DOWN_SECONDS = 1.0
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process, since a fork takes no threads along
_guard = threading.Lock()
_detached: dict[asyncio.Task[None], Hashable] = {}


def _loop() -> asyncio.AbstractEventLoop:
    with _guard:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            loop.set_default_executor(DaemonPool(64))
            threading.Thread(target=_serve, args=(loop,), name=_THREAD_NAME, daemon=True).start()
        return _loops[os.getpid()]


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while not loop.is_closed():
        # A task that raises one of these stops the loop, after passing it to whoever awaits it.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Wait for `work`. Ctrl-C cancels it, and gives it a moment to say how far it got."""
    if threading.current_thread().name == _THREAD_NAME:
        work.close()
        raise CtxflowError("this would block the loop that runs it; use `await flow.arun(...)`")
    ended = threading.Event()

    async def watched() -> T:
        try:
            return await work
        finally:
            ended.set()

    future = asyncio.run_coroutine_threadsafe(watched(), _loop())
    try:
        # In short waits, because a signal that lands on another thread wakes nobody.
        while not futures.wait([future], timeout=0.1).done:
            pass
    except BaseException:
        future.cancel()
        ended.wait(_WIND_DOWN_SECONDS)
        raise
    return future.result()


def detach(work: Coroutine[Any, Any, None], group: Hashable) -> None:
    task = asyncio.create_task(work, context=contextvars.Context())
    _detached[task] = group
    task.add_done_callback(_detached.pop)


async def finish_detached(group: Hashable = None) -> None:
    """Those of one group, or all, that are on this event loop."""
    loop = asyncio.get_running_loop()
    while pending := [
        task
        for task, its_group in _detached.copy().items()
        if task.get_loop() is loop and group in (None, its_group)
    ]:
        await asyncio.wait(pending)
