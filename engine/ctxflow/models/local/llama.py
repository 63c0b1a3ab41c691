"""Converts Llama-architecture safetensors to CTranslate2's int8 format, without torch."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ctranslate2.specs import common_spec, transformer_spec

from ctxflow.errors import ModelError
from ctxflow.models.local.folders import CHAT_FILE
from ctxflow.models.local.weights import Weights, save

_UNSUPPORTED_SETTINGS = ("rope_scaling", "attention_bias", "mlp_bias", "quantization_config")


def check_supported(config: dict[str, Any], name: str) -> None:
    kind = config.get("model_type")
    odd = [setting for setting in _UNSUPPORTED_SETTINGS if config.get(setting)]
    if config.get("rope_parameters", {}).get("rope_type", "default") != "default":
        odd.append("scaled rotary embeddings")
    if kind != "llama" or odd:
        has = f"uses {odd[0]}" if kind == "llama" else f"is of type `{kind}`"
        raise ModelError(
            f"the embedded runtime takes plain Llama-architecture models, and {name} {has}; "
            "serve it with Ollama or llama.cpp, or use local/HuggingFaceTB/SmolLM2-1.7B-Instruct"
        )


def fetch_settings(fetch: Callable[[str], Path]) -> None:
    if "chat_template" not in json.loads(fetch("tokenizer_config.json").read_bytes()):
        fetch("chat_template.jinja")


def convert(source: Path, target: Path, config: dict[str, Any]) -> None:
    chat = _chat_settings(source, config)
    spec = _model_spec(config, Weights(source))
    spec.config.bos_token = chat["bos_token"] or chat["eos_token"]
    spec.config.eos_token = spec.config.unk_token = chat["eos_token"]
    spec.config.layer_norm_epsilon = config["rms_norm_eps"]
    save(spec, config, source, target)
    (target / CHAT_FILE).write_text(json.dumps(chat), "utf-8")


def _chat_settings(source: Path, config: dict[str, Any]) -> dict[str, Any]:
    settings = json.loads((source / "tokenizer_config.json").read_bytes())
    tokens = {name: settings.get(name) or "" for name in ("bos_token", "eos_token")}
    ends = config.get("eos_token_id") or []
    return {
        **{name: t["content"] if isinstance(t, dict) else t for name, t in tokens.items()},
        "template": settings.get("chat_template")
        or (source / "chat_template.jinja").read_text("utf-8"),
        "end_ids": ends if isinstance(ends, list) else [ends],
        "window": config["max_position_embeddings"],
    }


def _model_spec(config: dict[str, Any], weights: Weights) -> Any:
    heads = config["num_attention_heads"]
    key_value_heads = config.get("num_key_value_heads", heads)
    spec = transformer_spec.TransformerDecoderModelSpec.from_config(
        config["num_hidden_layers"],
        heads,
        num_heads_kv=None if key_value_heads == heads else key_value_heads,
        activation=common_spec.Activation.SWISH,
        ffn_glu=True,
        rms_norm=True,
        rotary_dim=0,
        rotary_interleave=False,
        rotary_base=config.get("rope_parameters", config).get("rope_theta", 10_000),
    )
    decoder = spec.decoder
    decoder.scale_embeddings = False
    decoder.layer_norm.gamma = weights.read("model.norm")
    weights.quantise(decoder.embeddings, "model.embed_tokens")
    weights.quantise(
        decoder.projection, "lm_head" if "lm_head" in weights else "model.embed_tokens"
    )
    for index, layer in enumerate(decoder.layer):
        name, attention = f"model.layers.{index}", layer.self_attention
        attention.layer_norm.gamma = weights.read(f"{name}.input_layernorm")
        weights.quantise(attention.linear[0], *(f"{name}.self_attn.{p}_proj" for p in "qkv"))
        weights.quantise(attention.linear[1], f"{name}.self_attn.o_proj")
        layer.ffn.layer_norm.gamma = weights.read(f"{name}.post_attention_layernorm")
        weights.quantise(layer.ffn.linear_0, f"{name}.mlp.gate_proj")
        weights.quantise(layer.ffn.linear_0_noact, f"{name}.mlp.up_proj")
        weights.quantise(layer.ffn.linear_1, f"{name}.mlp.down_proj")
    return spec
