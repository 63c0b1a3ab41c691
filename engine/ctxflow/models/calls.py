"""One request's way through concurrency limits, timeouts, retries and fallbacks."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, Protocol

from ctxflow.durations import format_duration
from ctxflow.errors import ModelError
from ctxflow.language.spec import WorkerSpec
from ctxflow.messages import Message, Reply
from ctxflow.models.backend import Backend, OnText, Reporter
from ctxflow.models.concurrency import ConcurrencyLimiter, Preempted, limiter_for
from ctxflow.models.resolver import Model

# A background call is preempted only this often, or a busy model would starve it.
_MAX_PREEMPTIONS = 3


class Watcher(Protocol):
    async def before_try(self, model: Model, messages: Sequence[Message]) -> None: ...

    def trying(self, model: Model, messages: Sequence[Message]) -> AbstractContextManager[OnText]:
        """Wraps one try, and takes the text that it streams."""

    def replied(self, reply: Reply) -> None: ...

    def setback(self, message: str) -> None: ...


class ModelCall:
    def __init__(
        self,
        chain: Sequence[Model],
        node: WorkerSpec,
        backend: Backend,
        reporter: Reporter,
        watcher: Watcher,
        *,
        background: bool = False,
    ) -> None:
        self._chain = list(chain)
        self._node = node
        self._backend = backend
        self._reporter = reporter
        self._watcher = watcher
        self._failures: list[str] = []
        self._held: ConcurrencyLimiter | None = None
        self._preemptions_left = _MAX_PREEMPTIONS if background else 0

    @property
    def model(self) -> Model:
        return self._chain[0]

    async def admit(self) -> None:
        """Wait until a model is ready to take the call, and hold a place at it."""
        while self._held is None:
            model = self.model
            try:
                await self._backend.prepare(model, self._reporter)
            except ModelError as error:
                self._fall_back(error)
                continue
            limiter = limiter_for(model)
            await (limiter.acquire_when_idle() if self._preemptions_left else limiter.acquire())
            self._held = limiter

    def release(self) -> None:
        if self._held:
            self._held.release()
            self._held = None

    async def complete(self, messages: Sequence[Message], **parameters: Any) -> Reply:
        """`parameters` are added to the model's, for this request alone."""
        while True:
            await self.admit()
            assert self._held is not None
            try:
                async with self._held.preemptible() if self._preemptions_left else nullcontext():
                    return await self._with_retries(messages, parameters)
            except Preempted:
                self._preemptions_left -= 1
            except ModelError as error:
                self._fall_back(error)
            finally:
                self.release()

    def _fall_back(self, error: ModelError) -> None:
        self._failures.append(str(error))
        if len(self._chain) == 1:
            raise ModelError("\n  then ".join(self._failures))
        del self._chain[0]
        self._watcher.setback(f"{error}; falling back to {self.model.name}")

    async def _with_retries(self, messages: Sequence[Message], more: dict[str, Any]) -> Reply:
        """The place is kept during pauses, which eases the load on a model that is struggling."""
        retry, failures = self._node.retry, 0
        model = replace(self.model, parameters={**self.model.parameters, **more})
        while True:
            try:
                return await self._try(model, messages)
            except ModelError as error:
                failures += 1
                if not error.transient:
                    raise
                if failures > retry.times:
                    tries = f" (tried {failures} times)" if retry.times else ""
                    raise ModelError(f"{error}{tries}") from None
                if (error.retry_after or 0) > retry.max_delay:
                    raise ModelError(
                        f"{error}; it asks for a pause of {format_duration(error.retry_after or 0)}"
                        ", so try later or raise the step's `retry: {max_delay}`"
                    ) from None
                pause = max(retry.pause(failures), error.retry_after or 0)
                brief = str(error).rsplit("; ", 1)[0]  # The advice can wait for the last try.
                self._watcher.setback(f"{brief}; trying again in {format_duration(pause)}")
            await asyncio.sleep(pause)

    async def _try(self, model: Model, messages: Sequence[Message]) -> Reply:
        await self._watcher.before_try(model, messages)
        try:
            with self._watcher.trying(model, messages) as on_text:
                async with asyncio.timeout(self._node.timeout):
                    reply = await self._backend.generate(model, messages, on_text)
        except TimeoutError:
            limit = format_duration(self._node.timeout)
            message = f"{self.model.name} timed out after {limit}; raise the step's `timeout`"
            raise ModelError(message, transient=True) from None
        self._watcher.replied(reply)
        return reply
