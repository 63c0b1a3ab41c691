"""What a model is sent, and what it gives back."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Segment:
    """A run of rendered text. `sources` is empty for the template's own words."""

    text: str
    sources: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Message:
    role: str
    segments: tuple[Segment, ...]

    @property
    def content(self) -> str:
        return "".join(segment.text for segment in self.segments)

    def to_dict(self) -> dict[str, str]:
        return {"role": self.role, "content": self.content}


@dataclass(frozen=True, slots=True)
class Reply:
    model: str
    text: str
    finish_reason: str = "stop"
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    """None if the model's price is not known."""
