"""Constrains the embedded model's output to a JSON Schema.

CTranslate2 cannot mask tokens as it writes. So each token is checked once it is chosen, and if
it is not allowed, the best one that is takes its place and the model starts again from there.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLTokenizer

from ctxflow.models.structured import closed

# Unbounded white space would let a small model write nothing else.
_OPTIONS: Any = {"whitespace_pattern": r"[ \n]{1,24}", "coerce_one_of": True, "lenient": True}


class Grammars:
    def __init__(self, tokenizer_json: str, end_ids: Collection[int]) -> None:
        self._tokenizer = LLTokenizer(tokenizer_json, eos_token=sorted(end_ids))

    def guide(self, schema: Mapping[str, Any]) -> "Guide | None":
        """Return a guide for one reply, or None if the schema cannot be made into a grammar."""
        grammar = LLMatcher.grammar_from_json_schema(closed(schema), overrides=_OPTIONS)
        matcher = LLMatcher(self._tokenizer, grammar, log_level=0)
        return None if matcher.is_error() else Guide(matcher)


class Guide:
    """Tracks one reply's position in a grammar."""

    def __init__(self, matcher: LLMatcher) -> None:
        self._matcher = matcher

    @property
    def is_over(self) -> bool:
        return self._matcher.is_stopped()

    def accepts(self, token: int) -> bool:
        """Consume the token if the grammar allows it, and return whether it did."""
        return self._matcher.try_consume_tokens([token]) == 1

    def best_allowed(self, logits: Any) -> int:
        """Consume and return the likeliest token that the grammar allows."""
        scores = np.array(logits, np.float32).reshape(-1)
        allowed = np.flatnonzero(np.frombuffer(self._matcher.compute_logit_bias(), np.uint8))
        allowed = allowed[allowed < len(scores)]
        token = int(allowed[scores[allowed].argmax()])
        self._matcher.consume_token(token)
        return token

    def forced(self) -> list[int]:
        """Consume and return the tokens for which the grammar leaves no choice."""
        tokens = [] if self.is_over else self._matcher.compute_ff_tokens()
        self._matcher.consume_tokens(tokens)
        return tokens
