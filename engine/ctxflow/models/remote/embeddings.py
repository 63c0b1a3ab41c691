"""Embeddings from a provider or a server. The calls block."""

from collections.abc import Sequence
from typing import Any

from ctxflow.errors import ModelError
from ctxflow.models.remote.errors import ProviderError, translate
from ctxflow.models.remote.transport import transport_for
from ctxflow.models.resolver import Model
from ctxflow.store.types import storable

_MAX_CHARACTERS = 2000


def embed_remotely(model: Model, texts: Sequence[str]) -> list[Any]:
    """Return a vector for each text, in as many requests as the provider's limit needs."""
    transport = transport_for(model)
    route = transport.route(model)
    inputs = [storable(text[:_MAX_CHARACTERS]).strip() or "." for text in texts]
    vectors, size = [], route.rules.embedding_batch
    for start in range(0, len(inputs), size):
        try:
            rows: list[Any] = transport.embed(model, route, inputs[start : start + size])
            vectors += [row["embedding"] for row in sorted(rows, key=_index)]
        except ProviderError as error:
            raise translate(error, model, route) from None
        except (AttributeError, LookupError, TypeError, ValueError):
            raise ModelError(f"{model.name} sent no embeddings; check the server") from None
    return vectors


def _index(row: Any) -> int:
    return int(row.get("index") or 0)
