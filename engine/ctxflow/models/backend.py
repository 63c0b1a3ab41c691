"""What every kind of model provides."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

from ctxflow.messages import Message, Reply
from ctxflow.models.resolver import Model
from ctxflow.threads import engine_threads

T = TypeVar("T")
OnText = Callable[[str], None]


class Reporter(Protocol):
    def notice(self, message: str) -> None:
        """May be called from any thread."""

    def downloading(self, name: str, done_bytes: int, total_bytes: int) -> None:
        """May be called from any thread."""


class Backend(Protocol):
    """Both methods fail only with ModelError."""

    async def prepare(self, model: Model, reporter: Reporter) -> None:
        """Do the slow work that comes before a first call. Later it returns at once."""

    async def generate(self, model: Model, messages: Sequence[Message], on_text: OnText) -> Reply:
        """Make one try."""


_loads: dict[str, Future[Any]] = {}
_loads_guard = threading.Lock()


def loading(name: str, load: Callable[[], T]) -> Future[T]:
    """Run `load` on a thread, once for the whole process; again only if it failed."""
    with _loads_guard:
        future = _loads.get(name)
        if future is None or (future.done() and future.exception()):
            future = _loads[name] = engine_threads.submit(load)
        return future


async def load_once(name: str, load: Callable[[], T]) -> T:
    future = loading(name, load)
    return future.result() if future.done() else await asyncio.shield(asyncio.wrap_future(future))
