"""Converts BERT-architecture embedders and cross-encoders to CTranslate2's int8 format."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2.specs import common_spec, transformer_spec
from huggingface_hub.errors import RemoteEntryNotFoundError

from ctxflow.errors import ModelError
from ctxflow.models.local.folders import ENCODER_FILE
from ctxflow.models.local.weights import Weights, save

_POOLING_FILE = "1_Pooling/config.json"


def check_supported(config: dict[str, Any], name: str) -> None:
    shape = (config.get("model_type"), config.get("hidden_act"))
    if shape != ("bert", "gelu") or config.get("position_embedding_type", "absolute") != "absolute":
        raise ModelError(
            f"the embedded runtime searches with plain BERT-architecture models, and {name} is "
            "not one; serve it with Ollama or llama.cpp, or use the default"
        )


def fetch_settings(fetch: Callable[[str], Path]) -> None:
    if "Classification" not in str(json.loads(fetch("config.json").read_bytes())["architectures"]):
        with suppress(RemoteEntryNotFoundError):
            fetch(_POOLING_FILE)


def convert(source: Path, target: Path, config: dict[str, Any]) -> None:
    weights = Weights(source)
    is_scorer = "classifier" in weights
    spec = _model_spec(config, weights, "bert." if "bert.embeddings.LayerNorm" in weights else "")
    spec.config.layer_norm_epsilon = config["layer_norm_eps"]
    save(spec, config, source, target)
    pooling = source / _POOLING_FILE
    settings = {
        "window": config["max_position_embeddings"],
        "first_token": pooling.is_file()
        and json.loads(pooling.read_bytes()).get("pooling_mode_cls_token", False),
        "classifier": weights.read("classifier")[-1].tolist() if is_scorer else None,
    }
    (target / ENCODER_FILE).write_text(json.dumps(settings), "utf-8")


def _model_spec(config: dict[str, Any], weights: Weights, prefix: str) -> Any:
    def linear(into: Any, *names: str) -> None:
        weights.quantise(into, *(prefix + name for name in names))
        into.bias = np.concatenate([weights.read(prefix + name, "bias") for name in names])

    def norm(into: Any, name: str) -> None:
        into.gamma = weights.read(f"{prefix}{name}.LayerNorm")
        into.beta = weights.read(f"{prefix}{name}.LayerNorm", "bias")

    encoder = transformer_spec.TransformerEncoderSpec(
        config["num_hidden_layers"],
        config["num_attention_heads"],
        pre_norm=False,
        activation=common_spec.Activation.GELU,
        layernorm_embedding=True,
        num_source_embeddings=2,
        embeddings_merge=common_spec.EmbeddingsMerge.ADD,
    )
    encoder.scale_embeddings = False
    for table, kind in zip(encoder.embeddings, ("word", "token_type"), strict=True):
        weights.quantise(table, f"{prefix}embeddings.{kind}_embeddings")
    encoder.position_encodings.encodings = weights.read(f"{prefix}embeddings.position_embeddings")
    norm(encoder.layernorm_embedding, "embeddings")
    for index, layer in enumerate(encoder.layer):
        name, attention = f"encoder.layer.{index}", layer.self_attention
        linear(
            attention.linear[0], *(f"{name}.attention.self.{p}" for p in ("query", "key", "value"))
        )
        linear(attention.linear[1], f"{name}.attention.output.dense")
        norm(attention.layer_norm, f"{name}.attention.output")
        linear(layer.ffn.linear_0, f"{name}.intermediate.dense")
        linear(layer.ffn.linear_1, f"{name}.output.dense")
        norm(layer.ffn.layer_norm, f"{name}.output")
    spec = transformer_spec.TransformerEncoderModelSpec(
        encoder, pooling_layer="classifier" in weights
    )
    if "classifier" in weights:
        linear(spec.pooler_dense, "pooler.dense")
    return spec
