"""One request's way through concurrency limits, timeouts, retries and fallbacks."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, Protocol

from ctxflow.data.durations import format_duration
from ctxflow.data.messages import Message, Reply
from ctxflow.data.reasoning import ThinkSplitter, separate_reasoning
from ctxflow.errors import ModelError
from ctxflow.language.spec import WorkerSpec
from ctxflow.models.backend import Backend, ReplyListener, Reporter
from ctxflow.models.concurrency import ConcurrencyLimiter, Preempted, limiter_for
from ctxflow.models.overflow import ContextOverflowError
from ctxflow.models.resolver import Model

# A background call is preempted only this often, or a busy model would starve it.
_MAX_PREEMPTIONS = 3


class Watcher(Protocol):
    async def before_try(self, model: Model, messages: Sequence[Message]) -> None: ...

    def trying(
        self, model: Model, messages: Sequence[Message]
    ) -> AbstractContextManager[ReplyListener]:
        """Wrap one try, and give the listener for what it streams."""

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
                self.fall_back(error)
                continue
            limiter = limiter_for(model)
            await (limiter.acquire_when_idle() if self._preemptions_left else limiter.acquire())
            self._held = limiter

    def release(self) -> None:
        if self._held:
            self._held.release()
            self._held = None

    async def complete(
        self, messages: Sequence[Message], *, raises_overflow: bool = False, **parameters: Any
    ) -> Reply:
        """Get a reply. `parameters` are added to the model's, for this request alone.

        If it `raises_overflow`, the caller must shorten the prompt or else call `fall_back`.
        """
        while True:
            await self.admit()
            assert self._held is not None
            try:
                async with self._held.preemptible() if self._preemptions_left else nullcontext():
                    return await self._with_retries(messages, parameters)
            except Preempted:
                self._preemptions_left -= 1
            except ModelError as error:
                if raises_overflow and isinstance(error, ContextOverflowError):
                    raise
                self.fall_back(error)
            finally:
                self.release()

    def fall_back(self, error: ModelError) -> None:
        """Move on to the next model, or raise ModelError with every failure if there is none."""
        self._failures.append(str(error))
        if len(self._chain) == 1:
            raise ModelError("\n  then ".join(self._failures))
        del self._chain[0]
        self._watcher.setback(f"{error}; falling back to {self.model.name}")

    async def _with_retries(self, messages: Sequence[Message], more: dict[str, Any]) -> Reply:
        """The place is kept during pauses, which eases the load on a model that is struggling."""
        retry, failures = self._node.retry, 0
        model = self.model.with_parameters(**more)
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
            with self._watcher.trying(model, messages) as listener:
                splitter = ThinkSplitter(listener.on_text, listener.on_reasoning)
                async with asyncio.timeout(self._node.timeout):
                    reply = await self._backend.generate(
                        model, messages, replace(listener, on_text=splitter.feed)
                    )
                splitter.flush()
                reply = separate_reasoning(reply)
                _check_has_answer(reply, is_in_reasoning=splitter.is_in_reasoning)
        except TimeoutError:
            limit = format_duration(self._node.timeout)
            message = f"{self.model.name} timed out after {limit}; raise the step's `timeout`"
            raise ModelError(message, transient=True) from None
        self._watcher.replied(reply)
        return reply


def _check_has_answer(reply: Reply, *, is_in_reasoning: bool) -> None:
    if reply.finish_reason == "length" and not (reply.text.strip() or reply.tool_calls):
        raise ModelError(
            f"{reply.model} used up its output tokens on reasoning, and gave no answer; raise "
            "`max_output_tokens`, or lower `reasoning_effort`",
            may_be_billed=True,
        )
    if is_in_reasoning and not reply.tool_calls:
        message = f"the reply from {reply.model} broke off inside its <think> block"
        raise ModelError(message, transient=True)
