"""Reports one node's model calls as events."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from ctxflow import events
from ctxflow.data.masking import Masker
from ctxflow.data.messages import Message, Reply
from ctxflow.errors import ModelError
from ctxflow.language.spec import StepSpec, WorkerSpec
from ctxflow.models.backend import ReplyListener
from ctxflow.models.rate_limits import Ticket
from ctxflow.models.resolver import Model
from ctxflow.runtime.nodes.output import is_answer
from ctxflow.runtime.run_state import RunState


class _MaskedStream:
    """Passes streamed text on with secrets masked, even one that is split across pieces."""

    def __init__(self, masker: Masker, show: Callable[[str], None]) -> None:
        self.has_begun = False
        self._masker = masker
        self._show = show
        self._held = ""

    def feed(self, text: str) -> None:
        self.has_begun = True
        safe, self._held = self._masker.split_stream(self._held + text)
        self._show(safe)

    def flush(self) -> None:
        self._show(self._held)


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
    def trying(self, model: Model, messages: Sequence[Message]) -> Iterator[ReplyListener]:
        with ExitStack() as stack:
            # A node that has settled is being refreshed behind, which is not the run's spending.
            is_behind = self._node.id in self._run.scheduler.outcomes
            self._meters = () if is_behind else self._run.meters
            for meter in self._meters:
                stack.enter_context(meter.calling(model, messages))
            yield stack.enter_context(self._reporting(model))

    @contextmanager
    def _reporting(self, model: Model) -> Iterator[ReplyListener]:
        stream, node, masker = self._stream, self._node, self._run.masker
        text = _MaskedStream(masker, partial(self._show, events.TextStreamed))
        reasoning = _MaskedStream(masker, partial(self._show, events.ReasoningStreamed))
        # A reply that has yet to be checked may not be the answer.
        is_step = isinstance(node, StepSpec) and not (node.is_checked or self._is_aside)
        self._is_answer = is_step and is_answer(self._run, node)
        settings = {k: v for k, v in model.parameters.items() if k not in ("tools", "schema")}
        stream.emit(events.ModelCalled(stream.now(), node.id, model.name, settings), self.key)
        try:
            with self._run.scheduler.shield(node.id, ends_job=is_step):
                yield ReplyListener(text.feed, reasoning.feed, partial(self._dropped, model))
        except (ModelError, TimeoutError) as error:
            reason, may_be_billed = "timed out", True
            if isinstance(error, ModelError):
                reason = self._run.describe(error)
                may_be_billed = error.may_be_billed or text.has_begun or reasoning.has_begun
            stream.emit(
                events.ModelFailed(stream.now(), node.id, model.name, reason, may_be_billed)
            )
            raise
        reasoning.flush()
        text.flush()

    def _show(self, kind: type[events.TextStreamed | events.ReasoningStreamed], text: str) -> None:
        # A refresh behind a stale value goes on after its node has settled.
        if text and self._node.id not in self._run.scheduler.outcomes:
            self._stream.emit(kind(self._stream.now(), self._node.id, text, self._is_answer))

    def _dropped(self, model: Model, settings: Sequence[str]) -> None:
        named = " and ".join(f"`{each}`" for each in settings)
        self._stream.notice(f"{model.name} does not take {named}; calling it without", once=True)

    def replied(self, reply: Reply, *, reused: bool = False) -> None:
        mask = self._run.masker.value
        masked = replace(
            reply,
            text=mask(reply.text),
            tool_calls=tuple(map(mask, reply.tool_calls)),
            reasoning=mask(reply.reasoning),
            reasoning_text=mask(reply.reasoning_text),
        )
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
