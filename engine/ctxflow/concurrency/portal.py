"""The event loop behind the blocking API, and tasks that outlive their run.

All blocking runs share this loop, whichever thread they come from. That lets them share
computations and concurrency limits, and lets work that outlives a run finish.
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
_CANCEL_GRACE_SECONDS = 1.0
# Keyed by process id, because a forked child does not inherit the thread that runs the loop.
_loops: dict[int, asyncio.AbstractEventLoop] = {}
_lock = threading.Lock()
_detached: dict[asyncio.Task[None], Hashable] = {}


def _loop() -> asyncio.AbstractEventLoop:
    with _lock:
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
    """Run `work` on the shared event loop, and block until it returns.

    Ctrl-C cancels the work, and then waits a moment so that it can report its progress.
    """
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
        # Poll, because a signal that is delivered to another thread would not end a long wait.
        while not futures.wait([future], timeout=0.1).done:
            pass
    except BaseException:
        future.cancel()
        ended.wait(_CANCEL_GRACE_SECONDS)
        raise
    return future.result()


def detach(work: Coroutine[Any, Any, None], group: Hashable) -> None:
    """Run `work` as a background task that may outlive the current run."""
    task = asyncio.create_task(work, context=contextvars.Context())
    _detached[task] = group
    task.add_done_callback(_detached.pop)


async def finish_detached(group: Hashable = None) -> None:
    """Wait for the detached tasks on this event loop, optionally only for one group's."""
    loop = asyncio.get_running_loop()
    while pending := [
        task
        for task, task_group in _detached.copy().items()
        if task.get_loop() is loop and group in (None, task_group)
    ]:
        await asyncio.wait(pending)
