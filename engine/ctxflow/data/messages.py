"""What a model is sent, and what it gives back."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ctxflow.data.values import thaw

INLINE_REASONING = "inline_reasoning"
"""The key in `reasoning` for a `<think>` block, which goes back to the model inside the text."""

# What chat formats put around each message, and before the reply.
_PER_MESSAGE = 5
_PER_PROMPT = 3


@dataclass(frozen=True, slots=True)
class Segment:
    """A run of rendered text. `sources` is empty for the template's own words."""

    text: str
    sources: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class TemplateUsed:
    id: str
    version: str
    source: str
    """`built-in`, a file's path, or `langfuse:NAME`."""
    length: int
    """Of its text when filled, in characters."""
    max_length: int | None


@dataclass(frozen=True, slots=True)
class Origin:
    """The request that an assistant's message answered."""

    model: str
    prefix: str
    """The `prefix_digest` of that request's messages."""


@dataclass(frozen=True, slots=True)
class Message:
    role: str
    segments: tuple[Segment, ...]
    tool_calls: tuple[Mapping[str, Any], ...] = ()
    """In OpenAI's form."""
    tool_call_id: str | None = None
    templates: tuple[TemplateUsed, ...] = ()
    reasoning: Mapping[str, Any] | None = None
    origin: Origin | None = field(default=None, compare=False)

    @property
    def content(self) -> str:
        return "".join(segment.text for segment in self.segments)

    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = {"role": self.role, "content": self.content}
        if self.tool_calls:
            data["tool_calls"] = thaw(list(self.tool_calls))
        if self.tool_call_id:
            data["tool_call_id"] = self.tool_call_id
        return {**data, **thaw(self.reasoning or {})}


@dataclass(frozen=True, slots=True)
class Reply:
    model: str
    text: str
    finish_reason: str = "stop"
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    """None if the model's price is not known."""
    tool_calls: tuple[Mapping[str, Any], ...] = ()
    """In OpenAI's form, as the model wrote them."""
    reasoning: Mapping[str, Any] | None = None
    """Fields that some providers must be sent back together with the calls."""
    reasoning_text: str | None = ""
    """The model's readable reasoning. None in the records of releases that left it in `text`."""
    cached_input_tokens: int = 0
    cache_write_tokens: int = 0
    """These and the cached tokens are part of `input_tokens`."""
    reasoning_tokens: int = 0
    """These are part of `output_tokens`."""


def size_of(messages: Sequence[Message], count: Callable[[str], int]) -> int:
    """Measure messages with their tool calls, their reasoning and the chat format around them."""
    extras = (extra for each in messages for extra in (each.tool_calls, each.reasoning) if extra)
    calls = (json.dumps(extra, ensure_ascii=False) for extra in extras)
    texts = (*(each.content for each in messages), *calls)
    return sum(map(count, texts)) + _PER_MESSAGE * len(messages) + _PER_PROMPT


def prefix_digest(messages: Sequence[Message]) -> str:
    return hashlib.sha256(json.dumps([each.to_dict() for each in messages]).encode()).hexdigest()
