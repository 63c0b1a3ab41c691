"""One computation for all who want the same key."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from ctxflow.concurrency.threads import engine_threads
from ctxflow.data.home import home, private_folder
from ctxflow.errors import StoreError
from ctxflow.store.database import shared_server

if TYPE_CHECKING:
    from ctxflow.store.postgres import Server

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


def cancel_if_unwanted(task: asyncio.Task[Any]) -> None:
    if not _waiters.get(task) and task not in _refreshes:
        task.cancel()


def mark_as_refresh(task: asyncio.Task[Any]) -> None:
    _refreshes.add(task)


async def finish_refreshes() -> None:
    loop = asyncio.get_running_loop()
    while pending := [task for task in list(_refreshes) if task.get_loop() is loop]:
        await asyncio.wait(pending)


@asynccontextmanager
async def process_lock(key: str, patience: float | None) -> AsyncIterator[None]:
    """Wait for any other process that is computing `key`, though not beyond `patience`.

    The lock is dropped when its holder dies. It only saves work, so it is no
    fault if it cannot be had, or if two processes now and then both get one.
    """
    lock = _ServerLock(server, key) if (server := shared_server()) else _FileLock(key)
    try:
        with suppress(OSError, TimeoutError, StoreError):
            async with asyncio.timeout(patience):
                while not await lock.take():
                    await asyncio.sleep(_POLL_SECONDS)
        yield
    finally:
        lock.release()


class _FileLock:
    def __init__(self, key: str) -> None:
        from filelock import FileLock

        self._lock = FileLock(home() / "cache" / "locks" / key, mode=0o600, thread_local=False)

    async def take(self) -> bool:
        private_folder("cache", "locks")
        with suppress(TimeoutError):
            self._lock.acquire(blocking=False)
        return self._lock.is_locked

    def release(self) -> None:
        if self._lock.is_locked:
            with suppress(OSError):
                Path(self._lock.lock_file).unlink()
            self._lock.release()


class _ServerLock:
    def __init__(self, server: "Server", key: str) -> None:
        self._server = server
        self._key = key
        self._asking: Future[bool] | None = None

    async def take(self) -> bool:
        self._asking = engine_threads.submit(self._server.try_lock, self._key)
        return await asyncio.shield(asyncio.wrap_future(self._asking))

    def release(self) -> None:
        """The answer may still be on its way, if the wait for it was cancelled."""

        def give_back(asked: Future[bool]) -> None:
            if not asked.exception() and asked.result():
                engine_threads.submit(self._server.unlock, self._key)

        if self._asking:
            self._asking.add_done_callback(give_back)
