"""Holds the embedded model to a JSON Schema.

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
        """None if the schema cannot be made into a grammar."""
        grammar = LLMatcher.grammar_from_json_schema(closed(schema), overrides=_OPTIONS)
        matcher = LLMatcher(self._tokenizer, grammar, log_level=0)
        return None if matcher.is_error() else Guide(matcher)


class Guide:
    def __init__(self, matcher: LLMatcher) -> None:
        self._matcher = matcher

    @property
    def is_over(self) -> bool:
        return self._matcher.is_stopped()

    def accepts(self, token: int) -> bool:
        """If so, it is taken."""
        return self._matcher.try_consume_tokens([token]) == 1

    def best_allowed(self, logits: Any) -> int:
        """It is taken."""
        scores = np.array(logits, np.float32).reshape(-1)
        allowed = np.flatnonzero(np.frombuffer(self._matcher.compute_logit_bias(), np.uint8))
        allowed = allowed[allowed < len(scores)]
        token = int(allowed[scores[allowed].argmax()])
        self._matcher.consume_token(token)
        return token

    def forced(self) -> list[int]:
        """Tokens about which there is no choice. They are taken."""
        tokens = [] if self.is_over else self._matcher.compute_ff_tokens()
        self._matcher.consume_tokens(tokens)
        return tokens
