"""Loads tokenizers, and counts tokens with them.

litellm's tokenizers are read from its files, since importing litellm takes seconds.
"""

import json
import os
import re
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from pathlib import Path

from ctxflow.concurrency.threads import delaying_exit
from ctxflow.data.messages import Message, size_of
from ctxflow.errors import ModelError
from ctxflow.models.catalog import litellm_folder
from ctxflow.models.resolver import Model

_USES_O200K = re.compile(r"(^|/)(gpt-(4o|4\.\d|[5-9]|oss)|chatgpt|o\d)")
# Tokenizers take time that grows with the square of an unbroken run of text.
_PIECE = re.compile(r".{1,8000}\Z|.{1,8000}(?=\s)|.{1,8000}", re.DOTALL)


def tokenizer_for(model: str) -> str:
    """Choose a tokenizer by the model's name, falling back on OpenAI's cl100k_base."""
    if "deepseek" in model.lower() and (file := _folder() / "deepseek_tokenizer.json").exists():
        return str(file)
    return "o200k_base" if _USES_O200K.search(model) else "cl100k_base"


def count_with(tokenizer: str, text: str) -> int:
    """Count a text's tokens. `tokenizer` is a tiktoken encoding, or a tokenizer.json's path."""
    return sum(_count(tokenizer, piece) for piece in _PIECE.findall(text))


def prompt_size(model: Model, messages: Sequence[Message], count: Callable[[str], int]) -> int:
    """Count a request's tokens, including those of its tool definitions."""
    tools = model.parameters.get("tools")
    return size_of(messages, count) + (count(json.dumps(tools, ensure_ascii=False)) if tools else 0)


@lru_cache(maxsize=4096)
def _count(tokenizer: str, piece: str) -> int:
    with delaying_exit():
        return len(_encoder(tokenizer)(piece.encode("utf-8", "replace").decode()))


@cache
def _encoder(name: str) -> Callable[[str], list[int]]:
    try:
        if name.endswith(".json"):
            from tokenizers import Tokenizer

            tokenizer = Tokenizer.from_file(name)
            tokenizer.encode_special_tokens = True
            return lambda text: tokenizer.encode(text, add_special_tokens=False).ids
        # litellm sets this too when it is imported. Without it, tiktoken downloads its encodings.
        own = os.environ.get("CUSTOM_TIKTOKEN_CACHE_DIR")
        os.environ["TIKTOKEN_CACHE_DIR"] = own or str(_folder())
        import tiktoken

        return tiktoken.get_encoding(name).encode_ordinary
    except Exception as error:
        raise ModelError(f"cannot load the tokenizer {name} ({error}); reinstall litellm") from None


def _folder() -> Path:
    return litellm_folder() / "litellm_core_utils" / "tokenizers"
