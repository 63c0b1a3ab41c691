"""Reports one node's model calls as events."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from ctxflow import events
from ctxflow.errors import ModelError
from ctxflow.language.spec import StepSpec, WorkerSpec
from ctxflow.messages import Message, Reply
from ctxflow.models.backend import OnText
from ctxflow.models.rate_limits import Ticket
from ctxflow.models.resolver import Model
from ctxflow.runtime.output import is_answer
from ctxflow.runtime.state import RunState


class Watcher:
    def __init__(self, run: RunState, node: WorkerSpec, is_aside: bool) -> None:
        self.key = ""
        """That of the request which is being made."""
        self._ticket: Ticket | None = None
        self._is_aside = is_aside
        self._run = run
        self._stream = run.stream
        self._node = node
        self._is_answer = False
        self._meters = run.meters

    async def before_try(self, model: Model, messages: Sequence[Message]) -> None:
        await self._stream.recorded()
        if rate_limits := self._run.request.rate_limits:
            self._ticket = await rate_limits.take(model, messages)

    @contextmanager
    def trying(self, model: Model, messages: Sequence[Message]) -> Iterator[OnText]:
        with ExitStack() as stack:
            # A node that has settled is being refreshed behind, which is not the run's spending.
            is_behind = self._node.id in self._run.scheduler.outcomes
            self._meters = () if is_behind else self._run.meters
            for meter in self._meters:
                stack.enter_context(meter.calling(model, messages))
            yield stack.enter_context(self._reporting(model))

    @contextmanager
    def _reporting(self, model: Model) -> Iterator[OnText]:
        held, streamed = "", False

        def on_text(text: str) -> None:
            nonlocal held, streamed
            safe, held = self._run.masker.split_stream(held + text)
            streamed = True
            self._show(safe)

        stream, node = self._stream, self._node
        # A reply that has yet to be checked may not be the answer.
        is_step = isinstance(node, StepSpec) and not (node.is_checked or self._is_aside)
        self._is_answer = is_step and is_answer(self._run, node)
        settings = {k: v for k, v in model.parameters.items() if k not in ("tools", "schema")}
        stream.emit(events.ModelCalled(stream.now(), node.id, model.name, settings), self.key)
        try:
            with self._run.scheduler.shield(node.id, ends_job=is_step):
                yield on_text
        except (ModelError, TimeoutError) as error:
            timed_out = isinstance(error, TimeoutError)
            reason = "timed out" if timed_out else self._run.describe(error)
            stream.emit(
                events.ModelFailed(stream.now(), node.id, model.name, reason, streamed or timed_out)
            )
            raise
        self._show(held)

    def _show(self, text: str) -> None:
        # A refresh behind a stale value goes on after its node has settled.
        if text and self._node.id not in self._run.scheduler.outcomes:
            event = events.TextStreamed(self._stream.now(), self._node.id, text, self._is_answer)
            self._stream.emit(event)

    def replied(self, reply: Reply, *, reused: bool = False) -> None:
        mask = self._run.masker.value
        calls, reasoning = tuple(map(mask, reply.tool_calls)), mask(reply.reasoning)
        masked = replace(reply, text=mask(reply.text), tool_calls=calls, reasoning=reasoning)
        self._stream.emit(
            events.ModelReplied(self._stream.now(), self._node.id, masked, reused), self.key
        )
        if self._ticket and not reused:
            self._ticket.settle(reply)
        for meter in self._meters:
            meter.add(reply)

    def setback(self, message: str) -> None:
        if not self._run.scheduler.fatal:
            self._stream.notice(f"{self._node.label}: {message}")
