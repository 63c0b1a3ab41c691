"""The `recall` producer."""

from datetime import datetime
from typing import Annotated, Any

from annotated_types import Ge

import ctxflow
from ctxflow_plugins.documents.passages import passages

_EXCERPT_BYTES = 800


def _prepare(context: ctxflow.RunContext, embeddings: bool = True) -> None:
    context.memory.prepare_search(embeddings=embeddings)


@ctxflow.producer(ahead=_prepare)
def recall(
    context: ctxflow.RunContext,
    query: str | None,
    k: Annotated[int, Ge(1)] = 5,
    embeddings: bool = True,
    rerank: bool | str = False,
) -> ctxflow.Text:
    """Dated turns and memories that match a query, from all the user's sessions. Field: hits."""
    hits = context.memory.search(query or "", k, embeddings=embeddings, rerank=rerank)
    return ctxflow.Text.from_parts(
        "hits", (ctxflow.Part(_line(hit, query or ""), [hit]) for hit in hits)
    )


def _line(hit: dict[str, Any], query: str) -> str:
    speaker = "memory" if hit["kind"] == "memory" else hit["name"] or hit["role"]
    text = _excerpt(hit["text"], query)
    dates = "; ".join(
        dict.fromkeys(_resolved_date(d) for d in hit["dates"] if d["words"] in text.lower())
    )
    return f"[{datetime.fromisoformat(hit['at']).date()}] {speaker}: {text}" + (
        f" ({dates})" if dates else ""
    )


def _resolved_date(days: dict[str, str]) -> str:
    """Spell out the dates that a phrase such as "last week" meant, which models do poorly."""
    first, last = days["first"], days["last"]
    return f"{days['words']} = {first}" + ("" if first == last else f" to {last}")


def _excerpt(text: str, query: str) -> str:
    """Return the passage that best matches the query, so that a long hit leaves room for others."""
    pieces = passages(text, _EXCERPT_BYTES)
    if len(pieces) <= 1:
        return text
    best = next(iter(dict(ctxflow.search_texts(query, pieces, 1, embeddings=False))), 0)
    return ("… " if best else "") + pieces[best].strip() + (" …" if best < len(pieces) - 1 else "")
