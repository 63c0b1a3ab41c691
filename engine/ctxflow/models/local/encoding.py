"""Runs a converted embedder or cross-encoder."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import ctranslate2
import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer

from ctxflow.concurrency.threads import inference_thread_count
from ctxflow.errors import ModelError
from ctxflow.models.local.folders import ENCODER_FILE

_MAX_TOKENS = 256
_BATCH_TOKENS = 1024


class Encoder:
    def __init__(self, name: str, folder: Path) -> None:
        settings = json.loads((folder / ENCODER_FILE).read_bytes())
        self._name = name
        self._first_token: bool = settings["first_token"]
        self._classifier: list[float] | None = settings["classifier"]
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(min(_MAX_TOKENS, settings["window"]))
        self._tokenizer.encode_special_tokens = True
        ctranslate2.set_log_level(40)
        self._load = partial(ctranslate2.Encoder, str(folder), compute_type="int8")
        # Short inputs, such as a query, use one thread. More gain little, and would then spin while
        # the search needs the cores.
        self._single_threaded = self._load(intra_threads=1)

    @cached_property
    def _multi_threaded(self) -> Any:
        return self._load(intra_threads=inference_thread_count())

    def embed(self, texts: Sequence[str]) -> list[NDArray[np.float32]]:
        vectors = {}
        for batch, output in self._forward([self._encode(text) for text in texts]):
            hidden = np.array(output.last_hidden_state)
            for (index, tokens), states in zip(batch, hidden, strict=True):
                vectors[index] = states[: 1 if self._first_token else len(tokens)].mean(axis=0)
        return [vectors[index] for index in range(len(texts))]

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        """Return how well each text answers the query, as logits."""
        if self._classifier is None:
            raise ModelError(f"{self._name} is not a cross-encoder, so it cannot rerank")
        scores: dict[int, float] = {}
        for batch, output in self._forward([self._encode(query, text) for text in texts]):
            logits = np.array(output.pooler_output) @ np.array(self._classifier, np.float32)
            scores.update(zip((index for index, _ in batch), logits.tolist(), strict=True))
        return [scores[index] for index in range(len(texts))]

    def _encode(self, text: str, pair: str | None = None) -> Encoding:
        return self._tokenizer.encode(_truncated(text), pair and _truncated(pair))

    def _forward(self, inputs: list[Encoding]) -> Iterator[tuple[list[tuple[int, Encoding]], Any]]:
        """Run the model on batches of similar length, since a batch is padded to its longest."""
        pending = sorted(enumerate(inputs), key=lambda each: -len(each[1]))
        model = (
            self._multi_threaded if sum(map(len, inputs)) > _MAX_TOKENS else self._single_threaded
        )
        while pending:
            size = max(1, _BATCH_TOKENS // len(pending[0][1]))
            batch, pending = pending[:size], pending[size:]
            ids, types = [each.ids for _, each in batch], [each.type_ids for _, each in batch]
            yield batch, model.forward_batch(ids, token_type_ids=types)


def _truncated(text: str) -> str:
    """Cut a long text early, or the tokenizer would read all of it before dropping most."""
    return text[: _MAX_TOKENS * 8].encode("utf-8", "replace").decode()
