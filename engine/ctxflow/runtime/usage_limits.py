"""Enforces a flow's `limits` on time, tokens and cost."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NoReturn

from ctxflow.data.durations import format_duration
from ctxflow.data.messages import Message, Reply, size_of
from ctxflow.errors import CtxflowError
from ctxflow.language.spec import RunLimits
from ctxflow.models.resolver import Model
from ctxflow.models.windows import count_tokens, token_upper_bound


class UsageMeter:
    """Counts a frame's tokens and cost, and aborts the frame at a limit."""

    def __init__(
        self, limits: RunLimits, abort: Callable[[str, bool], None], notice: Callable[[str], None]
    ) -> None:
        """`abort` takes the reason, and whether to cancel the calls in flight."""
        self._limits = limits
        self._abort = abort
        self._notice = notice
        self._tokens = 0
        self._cost = 0.0
        self._in_flight: list[tuple[Model, Sequence[Message]]] = []

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Abort the frame if the block outlasts the limit on time."""
        seconds, timer = self._limits.seconds, None
        if seconds:
            reason = f"it reached its limit of {format_duration(seconds)}; raise `limits: {{time}}`"
            timer = asyncio.get_running_loop().call_later(
                seconds, self._abort, _stop_message(reason), True
            )
        try:
            yield
        finally:
            if timer:
                timer.cancel()

    @contextmanager
    def calling(self, model: Model, messages: Sequence[Message]) -> Iterator[None]:
        """Guard a model call: stop the run if this prompt and those in flight reach a limit."""
        limits = self._limits
        if limits.cost and self._cost >= limits.cost:
            self._stop(f"it has spent ${self._cost:.4f} of its limit of ${limits.cost:g}", "cost")
        self._in_flight.append((model, messages))
        try:
            if limits.tokens and self._would_reach(limits.tokens):
                self._stop(
                    f"it has used {self._tokens:,} tokens, and its next call would pass its "
                    f"limit of {limits.tokens:,}",
                    "tokens",
                )
            yield
        finally:
            self._in_flight.remove((model, messages))

    def _would_reach(self, limit: int) -> bool:
        room, prompts = limit - self._tokens, self._in_flight
        if sum(size_of(messages, token_upper_bound) for _, messages in prompts) < room:
            return False
        return sum(size_of(each, partial(count_tokens, model)) for model, each in prompts) >= room

    def add(self, reply: Reply) -> None:
        limits = self._limits
        self._tokens += reply.input_tokens + reply.output_tokens
        self._cost += reply.cost_usd or 0.0
        if limits.cost and reply.cost_usd is None:
            self._notice(f"the limit on cost leaves out {reply.model}, which has no known price")
        if limits.tokens and self._tokens > limits.tokens:
            self._notice(f"a reply took the run past its limit of {limits.tokens:,} tokens")
        if limits.cost and self._cost > limits.cost:
            self._notice(f"a reply took the run past its limit of ${limits.cost:g}")

    def _stop(self, why: str, key: str) -> NoReturn:
        reason = _stop_message(f"{why}; raise `limits: {{{key}}}`")
        self._abort(reason, False)
        raise CtxflowError(reason)


def _stop_message(reason: str) -> str:
    return f"the run was stopped: {reason}"
