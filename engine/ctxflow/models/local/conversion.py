"""Converts Llama-architecture safetensors to CTranslate2's int8 format, without torch."""

import json
import shutil
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches numpy bfloat16, in which most weights are stored)
import numpy as np
from ctranslate2.specs import common_spec, transformer_spec
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer

from ctxflow.errors import ModelError

CHAT_FILE = "chat.json"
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


class _Weights:
    """Reads one tensor at a time: all of them at once in float32 take many gigabytes."""

    def __init__(self, folder: Path) -> None:
        self._files = {}
        for path in folder.glob("model*.safetensors"):
            with safe_open(path, framework="numpy") as file:
                self._files.update(dict.fromkeys(file.keys(), path))

    def __contains__(self, name: str) -> bool:
        return f"{name}.weight" in self._files

    def read(self, name: str) -> NDArray[np.float32]:
        with safe_open(self._files[f"{name}.weight"], framework="numpy") as file:
            return np.asarray(file.get_tensor(f"{name}.weight")).astype(np.float32)

    def quantise(self, into: Any, *names: str) -> None:
        """Stack the named matrices, and scale each row to fill the range of int8."""
        matrix = np.concatenate([self.read(name) for name in names])
        peaks = np.maximum(matrix.max(axis=1), -matrix.min(axis=1))
        into.weight_scale = (127 / np.where(peaks > 1e-30, peaks, 127)).astype(np.float32)
        matrix *= into.weight_scale[:, None]
        into.weight = np.rint(matrix, out=matrix).astype(np.int8)


def convert(source: Path, target: Path) -> None:
    try:
        config = json.loads((source / "config.json").read_bytes())
        check_supported(config, source.name)
        chat = _chat_settings(source, config)
        spec = _model_spec(config, _Weights(source))
    except (KeyError, ValueError, SafetensorError) as error:
        raise ModelError(
            f"the model in {source} is incomplete or damaged ({type(error).__name__}: {error}); "
            "download it again"
        ) from None
    tokenizer = Tokenizer.from_str((source / "tokenizer.json").read_text("utf-8"))
    spec.register_vocabulary(
        [tokenizer.id_to_token(n) or f"<unused {n}>" for n in range(config["vocab_size"])]
    )
    spec.config.bos_token = chat["bos_token"] or chat["eos_token"]
    spec.config.eos_token = spec.config.unk_token = chat["eos_token"]
    spec.config.layer_norm_epsilon = config["rms_norm_eps"]
    spec.validate()
    spec.save(str(target))
    shutil.copyfile(source / "tokenizer.json", target / "tokenizer.json")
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


def _model_spec(config: dict[str, Any], weights: _Weights) -> Any:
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
