"""The fields without which Ollama would silently cut a prompt to its default window."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from ctxflow.models.remote.request import ChatRequest
from ctxflow.models.tokenizers import count_with, prompt_size, tokenizer_for

_SMALLEST_WINDOW = 8192
_USUAL_REPLY = 2048
_TOKENIZER_MARGIN = 1.25
_OPTION_NAMES = {"max_tokens": "num_predict"} | {
    name: name for name in ("temperature", "top_p", "seed", "stop")
}
# Ollama reloads a model whenever `num_ctx` changes, so within a process it only grows.
_windows: dict[tuple[str, str | None], int] = {}


def ollama_body(request: ChatRequest, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the extra body. It counts tokens. Its `options` replace those that litellm builds."""
    options = {option: fields[name] for name, option in _OPTION_NAMES.items() if name in fields}
    options["num_ctx"] = request.model.window or _window_for(request)
    params = request.params
    return {"truncate": False, **params, "options": options | params.get("options", {})}


def _window_for(request: ChatRequest) -> int:
    model, key = request.model, (request.model.name, request.route.server)
    count = partial(count_with, tokenizer_for(model.name))
    needed = prompt_size(model, request.messages, count) * _TOKENIZER_MARGIN
    needed += model.parameters.get("max_output_tokens", _USUAL_REPLY)
    _windows[key] = max(_windows.get(key, _SMALLEST_WINDOW), 2 ** int(needed).bit_length())
    return _windows[key]
