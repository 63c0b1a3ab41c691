"""A Llama-architecture model of a few kilobytes, with scripted weights: it spells one sentence.

Its layers are all zeros, so each token depends on the one before it alone.
"""

import json
from itertools import pairwise

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

SENTENCE = "Hi, 世界!"
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>{% endif %}"
)


def build(folder, *, endless=False, window=256, **config):
    folder.mkdir(parents=True)
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({char: n for n, char in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|start|>", "<|end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    size, width = tokenizer.get_vocab_size(), 320
    ids = tokenizer.encode(f"<|start|>{SENTENCE}{'H' if endless else '<|end|>'}").ids
    head = np.zeros((size, width))
    for token, following in pairwise(ids):
        head[following, token] = 1
    tensors = {
        "model.embed_tokens": np.eye(size, width),
        "model.norm": np.ones(width),
        "lm_head": head,
    }
    for name in ("input_layernorm", "post_attention_layernorm"):
        tensors[f"model.layers.0.{name}"] = np.ones(width)
    for name in (*(f"self_attn.{p}" for p in "qkvo"), "mlp.gate", "mlp.up", "mlp.down"):
        tensors[f"model.layers.0.{name}_proj"] = np.zeros((width, width))
    weights = {f"{name}.weight": t.astype(ml_dtypes.bfloat16) for name, t in tensors.items()}
    save_file(weights, folder / "model.safetensors")
    settings = {
        "model_type": "llama",
        "vocab_size": size,
        "num_hidden_layers": 1,
        "num_attention_heads": 4,
        "rms_norm_eps": 1e-5,
        "max_position_embeddings": window,
    }
    (folder / "config.json").write_text(json.dumps(settings | config))
    chat = {"eos_token": "<|end|>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(chat))
    return f"local/{folder}"
