"""Limits on the requests and tokens that a model is sent in a minute."""

import asyncio
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from ctxflow.concurrency.threads import engine_threads
from ctxflow.data.messages import Message, Reply
from ctxflow.models.registry import backend_for
from ctxflow.models.resolver import Model

ANY_MODEL = "*"

_MINUTE = 60.0
_POLL_SECONDS = 0.25
_DEFAULT_REPLY_TOKENS = 256


@dataclass(slots=True)
class Ticket:
    """One request's share of a limit on tokens per minute."""

    limiter: "_RateLimiter"
    at: float
    tokens: int

    def settle(self, reply: Reply) -> None:
        """Replace the estimate with the provider's count."""
        if counted := reply.input_tokens + reply.output_tokens:
            self.tokens = counted
            self.limiter.reply_tokens.append(reply.output_tokens)


class _RateLimiter:
    def __init__(self, requests: float | None, tokens: float | None) -> None:
        self.reply_tokens: deque[int] = deque(maxlen=10)
        self._requests = requests
        self._tokens = tokens
        self._sent: deque[Ticket] = deque()
        self._next = 0.0
        self._lock = asyncio.Lock()

    async def take(self, model: Model, messages: Sequence[Message]) -> Ticket:
        """Wait until the request may be sent.

        Requests are spaced evenly, since providers also enforce their limits by the second.
        """
        loop, tokens = asyncio.get_running_loop(), 0
        if self._tokens:
            count = partial(backend_for(model.name).count_prompt, model, messages)
            tokens = await engine_threads.run(count)
        async with self._lock:
            await asyncio.sleep(self._next - loop.time())
            while self._lacks_room(tokens + self._expected_reply_tokens(model), loop.time()):
                await asyncio.sleep(_POLL_SECONDS)
            ticket = Ticket(self, loop.time(), tokens + self._expected_reply_tokens(model))
            if self._tokens:
                self._sent.append(ticket)
            self._next = ticket.at + (_MINUTE / self._requests if self._requests else 0)
            return ticket

    def _expected_reply_tokens(self, model: Model) -> int:
        return int(
            model.parameters.get("max_output_tokens")
            or max(self.reply_tokens, default=_DEFAULT_REPLY_TOKENS)
        )

    def _lacks_room(self, tokens: int, now: float) -> bool:
        """Return whether the request must wait. An oversized one gets a minute to itself."""
        while self._sent and self._sent[0].at <= now - _MINUTE:
            self._sent.popleft()
        used = sum(each.tokens for each in self._sent)
        return bool(self._tokens and self._sent and used + tokens > self._tokens)


class RateLimits:
    def __init__(self, requests: Mapping[str, float], tokens: Mapping[str, float]) -> None:
        """Both map a model's name to a limit. `ANY_MODEL` gives each other model that limit."""
        self._limits = requests, tokens
        self._limiters: dict[tuple[str, str | None], _RateLimiter] = {}

    async def take(self, model: Model, messages: Sequence[Message]) -> Ticket:
        key = model.name, model.api_base
        if key not in self._limiters:
            self._limiters[key] = _RateLimiter(
                *(limits.get(model.name, limits.get(ANY_MODEL)) for limits in self._limits)
            )
        return await self._limiters[key].take(model, messages)
