"""The `knowledge` producer."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Ge

import ctxflow
from ctxflow_plugins.documents.passages import passages
from ctxflow_plugins.documents.reading import Document, from_folder, from_rows

_PASSAGE_BYTES = 1000
_MAX_PASSAGES = 4


@ctxflow.producer
def knowledge(
    path: Path | None = None,
    documents: list[Any] | str | None = None,
    query: str | None = None,
    k: Annotated[int, Ge(1)] = 5,
    embeddings: bool = True,
    rerank: bool | str = False,
) -> ctxflow.Text:
    """Documents from a folder or from rows, each under its title. A query picks the best `k`.

    A row has a title, content and a status. Documents with a status other than `completed` are
    left out. Fields: documents, left_out.
    """
    found = [*(from_folder(path) if path else ()), *from_rows(documents)]
    kept = [each for each in found if each.is_completed]
    if path and not kept:
        ctxflow.warn(f"{path} has no documents" + (" whose status is `completed`" if found else ""))
    if query is not None:
        kept = _most_relevant(kept, query, k, embeddings, rerank)
    parts = (
        ctxflow.Part(
            f"## {each.title}\n{each.content}".rstrip(),
            [{"title": each.title, "content": each.content}],
            divisible=True,
        )
        for each in kept
    )
    left_out = [each.title for each in found if not each.is_completed]
    return ctxflow.Text.from_parts("documents", parts, "\n\n", left_out=left_out)


def _most_relevant(
    documents: list[Document], query: str, k: int, embeddings: bool, rerank: bool | str
) -> list[Document]:
    """Return the `k` documents with the best passages. A long one is cut to its best passages."""
    pieces = [passages(each.content, _PASSAGE_BYTES) or [""] for each in documents]
    positions = [(number, at) for number, split in enumerate(pieces) for at in range(len(split))]
    texts = [f"{documents[number].title}\n{pieces[number][at]}" for number, at in positions]
    best: dict[int, list[int]] = {}
    for index, _ in ctxflow.search_texts(
        query, texts, len(texts), embeddings=embeddings, rerank=rerank
    ):
        best.setdefault(positions[index][0], []).append(positions[index][1])
    return [_abridged(documents[n], pieces[n], chosen) for n, chosen in list(best.items())[:k]]


def _abridged(document: Document, pieces: list[str], best: list[int]) -> Document:
    if len(pieces) <= _MAX_PASSAGES:
        return document
    shown = set(best[:_MAX_PASSAGES])
    runs = (
        piece if at in shown else "\n[…]\n"
        for at, piece in enumerate(pieces)
        if at in shown or at == 0 or at - 1 in shown
    )
    return replace(document, content="".join(runs).strip())
