"""Runs one computation for all callers that want the same key at the same time."""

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
_computations: dict[tuple[asyncio.AbstractEventLoop, Hashable], asyncio.Task[Any]] = {}
_waiters: WeakKeyDictionary[asyncio.Task[Any], int] = WeakKeyDictionary()
_refreshes: set[asyncio.Task[Any]] = set()


def in_flight(key: Hashable) -> bool:
    return (asyncio.get_running_loop(), key) in _computations


def start_or_join(key: Hashable, compute: Callable[[], Coroutine[Any, Any, T]]) -> asyncio.Task[T]:
    """Return the task that computes `key` on this event loop, starting it if there is none.

    The task belongs to no run.
    """
    loop = asyncio.get_running_loop()
    if (loop, key) not in _computations:

        def on_done(task: asyncio.Task[T]) -> None:
            del _computations[loop, key]
            _refreshes.discard(task)
            if not task.cancelled():
                # Mark any exception as retrieved, or asyncio would log it if nobody had waited.
                task.exception()

        _computations[loop, key] = loop.create_task(compute())
        _computations[loop, key].add_done_callback(on_done)
    return _computations[loop, key]


async def wait_for(task: asyncio.Task[T]) -> T:
    """Wait for a computation's result. Cancelling the wait does not cancel the computation."""
    _waiters[task] = _waiters.get(task, 0) + 1
    try:
        return await asyncio.shield(task)
    finally:
        _waiters[task] -= 1


def cancel_if_unwanted(task: asyncio.Task[Any]) -> None:
    """Cancel a computation, unless somebody is waiting for it or it is a refresh."""
    if not _waiters.get(task) and task not in _refreshes:
        task.cancel()


def mark_as_refresh(task: asyncio.Task[Any]) -> None:
    _refreshes.add(task)


async def finish_refreshes() -> None:
    loop = asyncio.get_running_loop()
    while pending := [task for task in list(_refreshes) if task.get_loop() is loop]:
        await asyncio.wait(pending)


@asynccontextmanager
async def process_lock(key: str, max_wait: float | None) -> AsyncIterator[None]:
    """Lock `key` across processes, waiting at most `max_wait` seconds for another holder.

    The lock is released if its holder dies. It only saves work, so the block runs even if the lock
    cannot be had, and it does no harm if two processes occasionally both get it.
    """
    lock = _ServerLock(server, key) if (server := shared_server()) else _FileLock(key)
    try:
        with suppress(OSError, TimeoutError, StoreError):
            async with asyncio.timeout(max_wait):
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
        self._attempt: Future[bool] | None = None

    async def take(self) -> bool:
        self._attempt = engine_threads.submit(self._server.try_lock, self._key)
        return await asyncio.shield(asyncio.wrap_future(self._attempt))

    def release(self) -> None:
        """Unlock once the last attempt has ended, which may be later if `take` was cancelled."""

        def unlock_if_taken(attempt: Future[bool]) -> None:
            if not attempt.exception() and attempt.result():
                engine_threads.submit(self._server.unlock, self._key)

        if self._attempt:
            self._attempt.add_done_callback(unlock_if_taken)
