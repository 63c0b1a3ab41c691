"""The backend for `local/...` models. What needs the `local` extra is imported on first use."""

import asyncio
import threading
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ctxflow.concurrency.threads import engine_threads
from ctxflow.data.messages import Message, Reply
from ctxflow.errors import ModelError
from ctxflow.models.backend import ReplyListener, Reporter, load_once, no_tools_error
from ctxflow.models.resolver import EMBEDDED, LOCAL_PREFIX, Model

if TYPE_CHECKING:
    from ctxflow.models.local.generation import Generator

_NEEDED = ("ctranslate2", "huggingface_hub", "llguidance", "ml_dtypes", "safetensors", "tokenizers")


def is_installed() -> bool:
    return all(map(find_spec, _NEEDED))


def _load(name: str, reporter: Reporter) -> "Generator":
    if not is_installed():
        raise ModelError(
            "the embedded model needs the `local` extra: run `pip install '.[local]'` in a "
            "checkout of ctxflow, or choose a provider's model with --model or CTXFLOW_MODEL"
        )
    from ctxflow.models.local import llama
    from ctxflow.models.local.generation import Generator
    from ctxflow.models.local.storage import converted_model

    instead = "choose another model with --model"
    folder = converted_model(name.removeprefix(LOCAL_PREFIX), llama, reporter, instead)
    try:
        return Generator(name, folder)
    except Exception as error:
        raise ModelError(f"cannot load {name} ({error}); delete {folder} to make it anew") from None


class Local:
    def __init__(self) -> None:
        self._generators: dict[str, Generator] = {}
        self._has_warned = False

    async def prepare(self, model: Model, reporter: Reporter) -> None:
        if "tools" in model.parameters:
            raise no_tools_error(model.name)
        if model.name == EMBEDDED and not self._has_warned:
            self._has_warned = True
            reporter.notice(
                f"the embedded model, {model.name.rpartition('/')[2]}, is small and often wrong; "
                "choose a stronger one with --model or CTXFLOW_MODEL"
            )
        self._generators[model.name] = await load_once(
            model.name, partial(_load, model.name, reporter)
        )

    async def generate(
        self, model: Model, messages: Sequence[Message], listener: ReplyListener
    ) -> Reply:
        loop, cancelled = asyncio.get_running_loop(), threading.Event()

        def deliver(text: str) -> None:
            if not cancelled.is_set():
                listener.on_text(text)

        def relay(text: str) -> bool:
            if not cancelled.is_set() and text:
                loop.call_soon_threadsafe(deliver, text)
            return cancelled.is_set()

        write = self._generators[model.name].write
        try:
            return await engine_threads.run(partial(write, messages, model.parameters, relay))
        finally:
            cancelled.set()
