"""Works out what each source cost in a recorded prompt, and how much of it a cache could serve."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from functools import partial
from itertools import groupby, pairwise
from operator import mul
from typing import Any

from ctxflow.data.messages import Message, Reply, Segment, size_of
from ctxflow.data.prefixes import Boundary, prefix_of, shared_prefix
from ctxflow.models.catalog import entry_for
from ctxflow.models.registry import backend_for
from ctxflow.models.remote.direct.pricing import price
from ctxflow.models.remote.usage import Usage
from ctxflow.models.resolver import Model
from ctxflow.models.windows import count_tokens
from ctxflow.templates.printing import to_json

OWN_WORDS = ""
TOOLS = "tools"


@dataclass(frozen=True, slots=True)
class Request:
    """A prompt that a model answered."""

    messages: Sequence[Message]
    tools: Sequence[Mapping[str, Any]]
    reply: Reply
    is_prefill: bool = False

    def count(self, text: str) -> int:
        return count_tokens(Model(self.reply.model), text)

    def pieces(self) -> Iterator[tuple[str, int]]:
        """Yield the source and the tokens of each piece, in the order that a cache reads them."""
        if self.tools:
            yield TOOLS, self.count(to_json(self.tools))
        for message in self.messages:
            # What is not text is the chat format, the tool calls and the reasoning.
            rest = replace(message, segments=(), attachments=())
            yield OWN_WORDS, size_of([rest], self.count) - size_of((), self.count)
            for sources, group in groupby(message.segments, key=lambda each: each.sources):
                text = "".join(each.text for each in group)
                yield next(iter(sources), OWN_WORDS), self.count(text)
            yield from (("attachments", each["tokens"]) for each in message.attachments)

    def size(self) -> int:
        return sum(tokens for _, tokens in self.pieces())


@dataclass(frozen=True, slots=True)
class Reuse:
    """How much of a prompt repeats the start of an earlier one."""

    tokens: int = 0
    broken_by: str | None = None
    """The first source that differs, or None if the prompt only adds to the earlier one."""
    lost_tokens: int = 0
    """The tokens that both prompts have after that source, which a better order would cache."""


class EarlierRequests:
    """Keeps the latest request under each key, such as a step and a session."""

    def __init__(self) -> None:
        self._latest: dict[Hashable, Request] = {}

    def compare(self, request: Request, keys: Sequence[Hashable]) -> Reuse:
        """Compare a request with the latest under each key, and then let it take their place."""
        keys = [(request.reply.model, key) for key in keys]
        earlier = {id(each): each for each in map(self._latest.get, keys) if each}
        self._latest |= dict.fromkeys(keys, request)
        found = (_reuse(each, request) for each in earlier.values())
        return max(found, key=lambda each: each.tokens, default=Reuse())


def _reuse(earlier: Request, request: Request) -> Reuse:
    if list(earlier.tools) != list(request.tools):
        return Reuse(0, TOOLS, _repeated_after(Boundary(0), earlier, request))
    model, reply = Model(request.reply.model), earlier.reply
    cache = backend_for(model.name).prompt_cache(model)
    end, before = shared_prefix(earlier.messages, request.messages), reply.input_tokens
    is_extended = end.messages == len(earlier.messages)
    if earlier.is_prefill:  # Its last message may stop midway.
        is_extended |= end == (len(earlier.messages) - 1, len(earlier.messages[-1].content))
    elif is_extended and cache and cache.keeps_replies:
        answer = Message("assistant", (Segment(reply.text),), reply.tool_calls)
        earlier = replace(earlier, messages=(*earlier.messages, answer))
        end = shared_prefix(earlier.messages, request.messages)
        before += reply.output_tokens
    same = replace(request, messages=prefix_of(request.messages, end)).size()
    # The server's own counts are exact, so the share is taken of the prompt that it most nearly is.
    total = request.reply.input_tokens
    size, reported = min((request.size(), total), (earlier.size(), before))
    tokens = min(round(same * (reported or size) / max(size, 1)), total or same)
    tokens = tokens if cache is None or tokens >= cache.min_tokens else 0
    if is_extended:
        return Reuse(tokens)
    return Reuse(tokens, _breaker(earlier, request, end), _repeated_after(end, earlier, request))


def _repeated_after(end: Boundary, earlier: Request, request: Request) -> int:
    """Count the tokens of the texts that both prompts have, but only after their difference."""
    before = {each.text for each in _segments_from(earlier.messages, end)}
    repeated = (each.text for each in _segments_from(request.messages, end) if each.text in before)
    return sum(map(request.count, repeated))


def _segments_from(messages: Sequence[Message], start: Boundary) -> Iterator[Segment]:
    offset = 0
    for segment in (each for message in messages[start.messages :] for each in message.segments):
        offset += len(segment.text)
        if offset > start.characters:
            yield segment


def _breaker(earlier: Request, request: Request, end: Boundary) -> str:
    """Name the first source at or after a difference, preferring what the earlier prompt had."""
    found = [_sources_from(each.messages, end) for each in (earlier, request)]
    at_difference = (sources[0] for sources in found if sources and sources[0])
    later = (source for sources in found for source in sources if source)
    return next(at_difference, None) or next(later, OWN_WORDS)


def _sources_from(messages: Sequence[Message], start: Boundary) -> list[str]:
    in_message = _segments_from(messages[: start.messages + 1], start)
    return [next(iter(each.sources), OWN_WORDS) for each in in_message]


def costs_by_source(request: Request) -> dict[str, dict[str, Any]]:
    """Return each source's tokens, cached tokens and cost. A prompt's cached part is its start."""
    reply, pieces = request.reply, list(request.pieces())
    tokens, cached, costs = Counter[str](), Counter[str](), dict[str, float]()
    scale, rates = reply.input_tokens / max(sum(size for _, size in pieces), 1), _rates(reply)
    written = reply.cached_input_tokens + reply.cache_write_tokens
    spans = tuple(pairwise((0, reply.cached_input_tokens, written, reply.input_tokens)))
    offset = 0.0
    for source, size in pieces:
        start, offset = offset, offset + size * scale
        overlaps = [max(min(offset, high) - max(start, low), 0) for low, high in spans]
        tokens[source] += size
        cached[source] += round(overlaps[0] / scale) if scale else 0
        costs[source] = costs.get(source, 0.0) + sum(map(mul, overlaps, rates or (0, 0, 0)))
    return {
        source: {
            "tokens": size,
            "cached_tokens": cached[source],
            "cost_usd": round(costs[source], 10) if rates else None,
        }
        for source, size in tokens.items()
    }


def _rates(reply: Reply) -> tuple[float, ...] | None:
    """Return the price of a token that is read from the cache, written to it, or neither."""
    if not reply.cost_usd:
        return None if reply.cost_usd is None else (0.0, 0.0, 0.0)
    count = max(reply.input_tokens, 1)
    priced = partial(price, entry_for(reply.model), service_tier=None, now=datetime.now(UTC))
    whole = priced(Usage(*(getattr(reply, each.name) for each in fields(Usage))))
    if not whole:
        return None
    # The recorded cost may have had a discount or a tier that the record does not name.
    usages = (Usage(count, 0, count), Usage(count, 0, 0, count), Usage(count))
    return tuple((priced(each) or 0.0) / count * reply.cost_usd / whole for each in usages)
