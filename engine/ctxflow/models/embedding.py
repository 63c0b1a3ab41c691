"""Calls the models that help a search: embedders and rerankers. Every call blocks."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ctxflow.concurrency.threads import delaying_exit
from ctxflow.errors import ModelError
from ctxflow.models.backend import Reporter, loading
from ctxflow.models.local.backend import is_installed
from ctxflow.models.local.folders import converted_folder, own_folder
from ctxflow.models.resolver import LOCAL_PREFIX, ModelResolver
from ctxflow.models.settings import read_settings

if TYPE_CHECKING:
    from ctxflow.models.local.encoding import Encoder

ENGLISH = "local/sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "local/sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
RERANKER = "local/cross-encoder/ms-marco-MiniLM-L6-v2"

_RETRY_AFTER_SECONDS = 600


def chosen_embedders() -> dict[bool, str]:
    """Return the embedders for Latin text (key True) and other text, or {} if there are none."""
    name = os.environ.get("CTXFLOW_EMBEDDING_MODEL", "").strip() or read_settings().embedding_model
    if name:
        return {} if name.lower() == "none" else {True: name, False: name}
    return {True: ENGLISH, False: MULTILINGUAL} if _can_embed() else {}


@cache
def _can_embed() -> bool:
    """Return whether the `local` extra is installed.

    This is cached, since looking takes milliseconds and each search asks several times.
    """
    return is_installed()


def is_local(name: str) -> bool:
    return name.startswith(LOCAL_PREFIX)


def embed(name: str, texts: Sequence[str], reporter: Reporter) -> NDArray[np.float32]:
    """Return a unit vector for each text, as the rows of a matrix."""
    if is_local(name):
        encoder = _encoder(name, reporter)
        with delaying_exit():
            vectors = np.array(encoder.embed(texts), np.float32)
    else:
        vectors = _embed_remotely(name, texts)
    unit: NDArray[np.float32] = vectors / np.maximum(np.linalg.norm(vectors, axis=1), 1e-9)[:, None]
    return unit


def rerank(name: str, query: str, texts: Sequence[str], reporter: Reporter) -> list[float]:
    if not is_local(name):
        raise ModelError(f"`{name}` cannot rerank; name a cross-encoder, such as {RERANKER}")
    encoder = _encoder(name, reporter)
    with delaying_exit():
        return encoder.score(query, texts)


def _embed_remotely(name: str, texts: Sequence[str]) -> NDArray[np.float32]:
    from ctxflow.models.remote.embeddings import embed_remotely

    rows = embed_remotely(ModelResolver({}, None).chain(name, {})[0], texts)
    with suppress(TypeError, ValueError):
        vectors = np.array(rows, np.float32)
        if vectors.ndim == 2 and len(vectors) == len(texts) and np.isfinite(vectors).all():
            return vectors
    raise ModelError(f"{name} did not give one vector for each text; check the server")


def _encoder(name: str, reporter: Reporter) -> "Encoder":
    return loading(f"encoder {name}", partial(_load, name, reporter)).result()


def _load(name: str, reporter: Reporter) -> "Encoder":
    if not is_installed():
        fix = "run `pip install '.[local]'` in a checkout of ctxflow"
        raise ModelError(f"{name} needs the `local` extra: {fix}")
    with delaying_exit():
        from ctxflow.models.local.encoding import Encoder

    folder = _set_up(name.removeprefix(LOCAL_PREFIX), reporter)
    try:
        with delaying_exit():
            return Encoder(name, folder)
    except Exception as error:
        raise ModelError(f"cannot load {name} ({error}); delete {folder} to make it anew") from None


def _set_up(source: str, reporter: Reporter) -> Path:
    """Return the model's folder, downloading the model if necessary.

    A failure is remembered for a while, so that searches do not each wait for a dead network.
    """
    folder = None if own_folder(source) else converted_folder(source)
    if folder and folder.is_dir():
        return folder
    failure = Path(f"{folder}.failed")
    with suppress(OSError):
        if folder and time.time() - failure.stat().st_mtime < _RETRY_AFTER_SECONDS:
            raise ModelError(f"{failure.read_text('utf-8')} (to try again now, delete {failure})")
    from ctxflow.models.local import bert
    from ctxflow.models.local.storage import converted_model

    try:
        return converted_model(source, bert, reporter, "set CTXFLOW_EMBEDDING_MODEL=none")
    except ModelError as error:
        with suppress(OSError):
            if folder:
                failure.write_text(str(error), "utf-8")
        raise
