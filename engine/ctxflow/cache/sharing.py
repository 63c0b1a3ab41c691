"""One computation for all who want the same key."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from ctxflow.home import private_folder

T = TypeVar("T")

_POLL_SECONDS = 0.02
_flights: dict[tuple[asyncio.AbstractEventLoop, Hashable], asyncio.Task[Any]] = {}
_waiters: WeakKeyDictionary[asyncio.Task[Any], int] = WeakKeyDictionary()
_refreshes: set[asyncio.Task[Any]] = set()


def in_flight(key: Hashable) -> bool:
    return (asyncio.get_running_loop(), key) in _flights


def flight(key: Hashable, compute: Callable[[], Coroutine[Any, Any, T]]) -> asyncio.Task[T]:
    """The task computing `key` on this event loop, started if need be. It belongs to no run."""
    loop = asyncio.get_running_loop()
    if (loop, key) not in _flights:

        def landed(task: asyncio.Task[T]) -> None:
            del _flights[loop, key]
            _refreshes.discard(task)
            if not task.cancelled():
                task.exception()  # Those who waited have seen it; there may have been none.

        _flights[loop, key] = loop.create_task(compute())
        _flights[loop, key].add_done_callback(landed)
    return _flights[loop, key]


async def wait_for(task: asyncio.Task[T]) -> T:
    """The computation's result. Cancelling this does not end it."""
    _waiters[task] = _waiters.get(task, 0) + 1
    try:
        return await asyncio.shield(task)
    finally:
        _waiters[task] -= 1


def end_if_unwanted(task: asyncio.Task[Any]) -> None:
    if not _waiters.get(task) and task not in _refreshes:
        task.cancel()


def mark_as_refresh(task: asyncio.Task[Any]) -> None:
    _refreshes.add(task)


async def finish_refreshes() -> None:
    loop = asyncio.get_running_loop()
    while pending := [task for task in list(_refreshes) if task.get_loop() is loop]:
        await asyncio.wait(pending)


@asynccontextmanager
async def turn_to_compute(key: str, patience: float | None) -> AsyncIterator[None]:
    """Wait for any other process that is computing `key`, though not beyond `patience`.

    The system drops a file lock when its holder dies. The lock only saves work, so it is no
    fault if it cannot be had, or if two processes now and then both get one.
    """
    from filelock import FileLock, Timeout

    lock = None
    with suppress(OSError), suppress(TimeoutError):
        path = private_folder("cache", "locks") / key
        lock = FileLock(path, mode=0o600, thread_local=False)
        async with asyncio.timeout(patience):
            while not lock.is_locked:
                try:
                    lock.acquire(blocking=False)
                except Timeout:
                    await asyncio.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        if lock and lock.is_locked:
            with suppress(OSError):
                Path(lock.lock_file).unlink()
            lock.release()
