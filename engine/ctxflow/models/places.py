"""The limit on calls at one model, under which background work gives way to a question."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from ctxflow.models.choice import Model

_POLL_SECONDS = 0.05


class Displaced(Exception):
    """A background call was ended to free its place."""


class Places:
    def __init__(self, count: int) -> None:
        self._free = asyncio.Semaphore(count)
        self._guests: list[asyncio.Timeout] = []

    async def take(self) -> None:
        if self._free.locked() and self._guests:
            self._guests.pop().reschedule(0)
        await self._free.acquire()

    async def take_when_idle(self) -> None:
        """It stays out of the queue, so that it is never ahead of a call that someone awaits."""
        while self._free.locked():
            await asyncio.sleep(_POLL_SECONDS)
        await self._free.acquire()

    def release(self) -> None:
        self._free.release()

    @asynccontextmanager
    async def giving_way(self) -> AsyncIterator[None]:
        """Raises Displaced if `take` finds no place free meanwhile."""
        guest = asyncio.timeout(None)
        try:
            async with guest:
                self._guests.append(guest)
                yield
        except TimeoutError:
            raise Displaced from None
        finally:
            if guest in self._guests:
                self._guests.remove(guest)


# They live for as long as some call holds one or waits for one.
_places: WeakValueDictionary[object, Places] = WeakValueDictionary()


def places_at(model: Model) -> Places:
    key = (asyncio.get_running_loop(), model.name, model.api_base, model.concurrency)
    return _places.setdefault(key, Places(model.concurrency))
