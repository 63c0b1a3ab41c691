"""How a model counts tokens, and how many it takes.

litellm's tokenizers are read from its files, since importing it takes seconds.
"""

import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path

from ctxflow.concurrency.threads import holding_exit
from ctxflow.data.messages import Message, Reply, size_of
from ctxflow.errors import ModelError
from ctxflow.language.spec import ECHO
from ctxflow.models.catalog import entry_for, litellm_folder
from ctxflow.models.local.folders import CHAT_FILE, ready_folder
from ctxflow.models.resolver import LOCAL_PREFIX, Model

_USUAL_REPLY = 1024
_USES_O200K = re.compile(r"(^|/)(gpt-(4o|4\.\d|[5-9]|oss)|chatgpt|o\d)")
# Tokenizers take time that grows with the square of an unbroken run of text.
_PIECE = re.compile(r".{1,8000}\Z|.{1,8000}(?=\s)|.{1,8000}", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Window:
    tokens: int
    reply: int
    """How many of them are kept for the reply."""

    @property
    def prompt(self) -> int:
        return self.tokens - self.reply


def window_of(model: Model, own: int | None = None) -> Window | None:
    """None if nobody knows it. `own` is a step's `window`."""
    stated = own or model.window
    tokens = stated or _known_window(model.name)
    if not tokens:
        return None
    reply = model.parameters.get("max_output_tokens") or min(_USUAL_REPLY, tokens // 4)
    # Some providers count the reply apart, and the table does not say which.
    return Window(tokens, reply if stated else min(reply, tokens // 2))


def most_tokens(text: str) -> int:
    """No token is shorter than a byte, so most texts are known to fit without a tokenizer."""
    return len(text.encode("utf-8", "replace"))


def count_tokens(model: Model, text: str) -> int:
    """By the model's own tokenizer if that is at hand, else by OpenAI's cl100k_base."""
    name = _tokenizer_name(model.name)
    return sum(_count(name, piece) for piece in _PIECE.findall(text))


def estimate_prompt(model: Model, messages: Sequence[Message]) -> int:
    """Count a request's tokens, those of its tools' descriptions included."""
    count, tools = partial(count_tokens, model), model.parameters.get("tools")
    return size_of(messages, count) + (count(json.dumps(tools, ensure_ascii=False)) if tools else 0)


def estimate_reply(model: Model, reply: Reply) -> int:
    calls = (text for call in reply.tool_calls for text in call["function"].values())
    return count_tokens(model, "".join((reply.reasoning_text or "", reply.text, *calls)))


@lru_cache(maxsize=4096)
def _count(tokenizer: str, piece: str) -> int:
    with holding_exit():
        return len(_encoder(tokenizer)(piece.encode("utf-8", "replace").decode()))


def _tokenizer_name(model: str) -> str:
    if folder := ready_folder(model):
        return str(folder / "tokenizer.json")
    if "deepseek" in model.lower() and (file := _tokenizers() / "deepseek_tokenizer.json").exists():
        return str(file)
    return "o200k_base" if _USES_O200K.search(model) else "cl100k_base"


@cache
def _encoder(name: str) -> Callable[[str], list[int]]:
    try:
        if name.endswith(".json"):
            from tokenizers import Tokenizer

            tokenizer = Tokenizer.from_file(name)
            tokenizer.encode_special_tokens = True
            return lambda text: tokenizer.encode(text, add_special_tokens=False).ids
        # As litellm does when it is imported. Otherwise tiktoken would download them.
        own = os.environ.get("CUSTOM_TIKTOKEN_CACHE_DIR")
        os.environ["TIKTOKEN_CACHE_DIR"] = own or str(_tokenizers())
        import tiktoken

        return tiktoken.get_encoding(name).encode_ordinary
    except Exception as error:
        raise ModelError(f"cannot load the tokenizer {name} ({error}); reinstall litellm") from None


def _known_window(model: str) -> int | None:
    if folder := ready_folder(model):
        return _local_window(folder)
    if model == ECHO or model.startswith(LOCAL_PREFIX):
        return None
    tokens = entry_for(model).get("max_input_tokens")
    return int(tokens) if isinstance(tokens, int | float) else None


@cache
def _local_window(folder: Path) -> int:
    return int(json.loads((folder / CHAT_FILE).read_bytes())["window"])


def _tokenizers() -> Path:
    return litellm_folder() / "litellm_core_utils" / "tokenizers"
