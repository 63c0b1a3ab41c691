"""The interface that every kind of model implements."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from ctxflow.concurrency.threads import engine_threads
from ctxflow.data.messages import Message, Reply
from ctxflow.errors import ModelError
from ctxflow.models.resolver import Model

T = TypeVar("T")


class Reporter(Protocol):
    """Receives news of a model that is being loaded. Any thread may call it."""

    def notice(self, message: str) -> None: ...

    def downloading(self, name: str, done_bytes: int, total_bytes: int) -> None: ...


@dataclass(frozen=True, slots=True)
class ReplyListener:
    """The callbacks that receive a reply as it streams, on the event loop."""

    on_text: Callable[[str], None]
    on_reasoning: Callable[[str], None]
    on_dropped: Callable[[Sequence[str]], None]
    """Takes the names of settings that were left out because the model refuses them."""


class Backend(Protocol):
    """Calls one kind of model. Both methods fail only with ModelError."""

    async def prepare(self, model: Model, reporter: Reporter) -> None:
        """Do the slow work that comes before a first call. Later it returns at once."""

    async def generate(
        self, model: Model, messages: Sequence[Message], listener: ReplyListener
    ) -> Reply:
        """Make one try."""


def no_tools_error(name: str, detail: str = "") -> ModelError:
    fix = "choose one that can with --model, such as openai/gpt-5.4-mini or ollama_chat/qwen3"
    return ModelError(f"{name} cannot call tools{f' ({detail})' if detail else ''}; {fix}")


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
