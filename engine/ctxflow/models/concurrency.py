"""The limit on concurrent calls to one model, at which a user's call preempts a background call."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from ctxflow.models.resolver import Model

_POLL_SECONDS = 0.05


class Preempted(Exception):
    """A background call was cancelled to make room for a user's call."""


class ConcurrencyLimiter:
    def __init__(self, limit: int) -> None:
        self._free = asyncio.Semaphore(limit)
        self._preemptible: list[asyncio.Timeout] = []

    async def acquire(self) -> None:
        if self._free.locked() and self._preemptible:
            self._preemptible.pop().reschedule(0)
        await self._free.acquire()

    async def acquire_when_idle(self) -> None:
        """Acquire without queueing, so that a background call is never ahead of a user's."""
        while self._free.locked():
            await asyncio.sleep(_POLL_SECONDS)
        await self._free.acquire()

    def release(self) -> None:
        self._free.release()

    @asynccontextmanager
    async def preemptible(self) -> AsyncIterator[None]:
        """Run a block that ends with Preempted if `acquire` meanwhile finds the limit reached."""
        scope = asyncio.timeout(None)
        try:
            async with scope:
                self._preemptible.append(scope)
                yield
        except TimeoutError:
            raise Preempted from None
        finally:
            if scope in self._preemptible:
                self._preemptible.remove(scope)


# A limiter lives for as long as some call holds it or waits for it.
_limiters: WeakValueDictionary[object, ConcurrencyLimiter] = WeakValueDictionary()


def limiter_for(model: Model, limit: int) -> ConcurrencyLimiter:
    key = (asyncio.get_running_loop(), model.name, model.api_base, limit)
    return _limiters.setdefault(key, ConcurrencyLimiter(limit))
