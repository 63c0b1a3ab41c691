"""Limits the concurrent calls to one model. Users share the limit, ahead of background jobs."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from ctxflow.models.resolver import Model

_POLL_SECONDS = 0.05


class Preempted(Exception):
    """A background call was cancelled to make room for a user's call."""


class ConcurrencyLimiter:
    """A semaphore that gives a free permit to the waiting user who holds the fewest.

    Users who hold equally many take turns, and one user's calls keep their order.
    """

    def __init__(self, limit: int) -> None:
        self._free = limit
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}
        self._preemptible: list[asyncio.Timeout] = []

    async def acquire(self, user: str) -> None:
        if self._free:
            self._take(user)
            return
        if self._preemptible:
            self._preemptible.pop().reschedule(0)
        granted = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(user, deque()).append(granted)
        try:
            await granted
        except asyncio.CancelledError:
            if not granted.cancelled():
                self.release(user)
            raise

    async def acquire_when_idle(self, user: str) -> None:
        """Acquire without queueing, so that a background call is never ahead of a user's."""
        while not self._free:
            await asyncio.sleep(_POLL_SECONDS)
        self._take(user)

    def release(self, user: str) -> None:
        self._free += 1
        self._held[user] -= 1
        if not self._held[user]:
            del self._held[user]
        while self._free and self._waiting:
            chosen = min(self._waiting, key=self._held.__getitem__)
            queue = self._waiting.pop(chosen)
            while queue and queue[0].cancelled():
                queue.popleft()
            if queue:
                self._take(chosen)
                queue.popleft().set_result(None)
            if queue:
                self._waiting[chosen] = queue  # This puts the user last among equals.

    def _take(self, user: str) -> None:
        self._free -= 1
        self._held[user] += 1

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
