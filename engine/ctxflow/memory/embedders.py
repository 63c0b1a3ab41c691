"""Embedders and rerankers as a search uses them: if one fails, it says so and goes on without."""

import contextvars
from collections.abc import Callable, Sequence

from ctxflow.errors import ModelError
from ctxflow.models import embedding
from ctxflow.plugins.call import tell, warn
from ctxflow.search.analysis import is_latin
from ctxflow.search.columns import Array

RERANKED = 30
_RERANKER_WEIGHT = 0.2


class _Reporter:
    """It is made on the producer's thread, and may be called from another."""

    def __init__(self) -> None:
        self._context = contextvars.copy_context()

    def notice(self, message: str) -> None:
        self._context.run(tell, message)

    def downloading(self, name: str, done_bytes: int, total_bytes: int) -> None:
        """Nobody is shown a bar: the search is as likely to run in the background."""


def load(model: str | None) -> None:
    if model and embedding.is_local(model):
        embed(model, ["."])


def embed(model: str, texts: Sequence[str]) -> Array | None:
    try:
        return embedding.embed(model, texts, _Reporter())
    except ModelError as error:
        warn(f"going by keywords alone: {error}")
        return None


def reranked(
    choice: bool | str, query: str, ranked: list[tuple[int, float]], text_of: Callable[[int], str]
) -> list[tuple[int, float]]:
    """The reranker's opinion is added to the score: on its own it ranks worse than that."""
    if not choice or not ranked:
        return ranked
    if choice is True and not is_latin(query):
        warn("not reranked: the default reranker reads only English; name another as `rerank`")
        return ranked
    model = embedding.RERANKER if choice is True else choice
    top, rest = ranked[:RERANKED], ranked[RERANKED:]
    try:
        opinions = embedding.rerank(model, query, [text_of(at) for at, _ in top], _Reporter())
    except ModelError as error:
        warn(f"not reranked: {error}")
        return ranked
    least = min(opinions)  # No score goes down, so the rest stay behind these.
    scored = zip(top, opinions, strict=True)
    top = [(at, score + _RERANKER_WEIGHT * (opinion - least)) for (at, score), opinion in scored]
    return [*sorted(top, key=lambda hit: -hit[1]), *rest]
