"""What a model is sent, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ctxflow.values import thaw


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
class Message:
    role: str
    segments: tuple[Segment, ...]
    tool_calls: tuple[Mapping[str, Any], ...] = ()
    """In OpenAI's form."""
    tool_call_id: str | None = None
    templates: tuple[TemplateUsed, ...] = ()
    reasoning: Mapping[str, Any] | None = None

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
