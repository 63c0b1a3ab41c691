"""The token counts that a server reports."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Usage:
    """A call's token counts.

    Cached and written tokens are part of the input, and reasoning is part of the output.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_input_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    def updated(self, usage: Mapping[str, Any]) -> "Usage":
        """Add a report. Counts are running totals, and a later report may leave some out."""
        prompt = usage.get("prompt_tokens_details") or {}
        completion = usage.get("completion_tokens_details") or {}
        return Usage(
            _largest(self.input_tokens, usage.get("prompt_tokens")),
            _largest(self.output_tokens, usage.get("completion_tokens")),
            _largest(
                self.cached_input_tokens,
                prompt.get("cached_tokens"),
                usage.get("prompt_cache_hit_tokens"),  # DeepSeek
                usage.get("cached_tokens"),  # Moonshot
            ),
            _largest(
                self.cache_write_tokens,
                prompt.get("cache_write_tokens"),
                prompt.get("cache_creation_input_tokens"),  # DashScope
                usage.get("cache_creation_input_tokens"),  # Claude
            ),
            _largest(self.reasoning_tokens, completion.get("reasoning_tokens")),
        )


def _largest(*counts: object) -> int:
    return max(each for each in counts if isinstance(each, int))
