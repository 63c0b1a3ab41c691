"""Every provider's models, through litellm."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from typing import Any

from ctxflow.errors import ModelError
from ctxflow.messages import Message, Reply
from ctxflow.models.backend import OnText, Reporter, load_once
from ctxflow.models.credentials import Route, find_route
from ctxflow.models.remote_errors import may_be_about_format, no_tools_error, translate
from ctxflow.models.reply_stream import read_reply
from ctxflow.models.resolver import Model
from ctxflow.models.structured import response_formats
from ctxflow.store.records import storable
from ctxflow.values import thaw

# litellm's own timeout is for each read. The step's `timeout` bounds the whole call.
_READ_TIMEOUT = 24 * 3600.0
# The first call would import these on the event loop, stalling every producer and its own reply.
_USED_BY_A_CALL = (
    "openai.resources.chat",
    "anyio._backends._asyncio",
    "litellm.litellm_core_utils.default_encoding",
    "litellm.proxy.openai_files_endpoints.common_utils",
)


def import_litellm() -> Any:
    # Otherwise it downloads price tables and tokenizers, and loads a stray .env file.
    os.environ.setdefault("LITELLM_OFFLINE_MODE", "true")
    os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
    import litellm

    litellm.suppress_debug_info = True  # It would print to stdout.
    if "LITELLM_LOG" not in os.environ:
        logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)
    for module in _USED_BY_A_CALL:
        with suppress(ImportError):
            import_module(module)
    return litellm


class Remote:
    def __init__(self) -> None:
        self._formats: dict[str, int] = {}
        """Which way of asking worked, by model, server and schema."""

    async def prepare(self, model: Model, reporter: Reporter) -> None:
        litellm = await load_once("litellm", import_litellm)
        route = find_route(litellm, model)
        if "tools" in model.parameters:
            _check_takes_tools(litellm, route, model.name)

    async def generate(self, model: Model, messages: Sequence[Message], on_text: OnText) -> Reply:
        litellm = await load_once("litellm", import_litellm)
        route = find_route(litellm, model)
        try:
            stream = await self._open(litellm, route, _request(model, route, messages))
            try:
                reply, usage = await read_reply(model.name, stream, on_text)
            finally:
                with suppress(Exception):
                    await stream.aclose()
        except Exception as error:
            raise translate(error, model, route) from None
        is_whole = getattr(stream, "received_finish_reason", True)
        if reply.tool_calls and not is_whole:
            raise ModelError(f"the reply from {model.name} broke off in a call", transient=True)
        if not reply.text and not is_whole:
            raise ModelError(
                f"{model.name} sent no stream of text; check that the address is the API's "
                "(it often ends in /v1) and that the server can stream"
            )
        sent, written = (usage.prompt_tokens, usage.completion_tokens) if usage else (0, 0)
        cost = _cost(litellm, route, usage)
        return replace(reply, input_tokens=sent, output_tokens=written, cost_usd=cost)

    async def _open(self, litellm: Any, route: Route, request: dict[str, Any]) -> Any:
        """A server that refuses one way of asking for JSON is asked in the next weaker way."""
        if (schema := request.pop("schema", None)) is None:
            return await litellm.acompletion(**request)
        formats, key = (
            response_formats(litellm, route, schema),
            repr((request["model"], route.server, schema)),
        )
        for index in range(self._formats.get(key, 0), len(formats)):
            asked = {"response_format": formats[index]} if formats[index] else {}
            try:
                stream = await litellm.acompletion(**request, **asked)
            except Exception as error:
                if not (asked and may_be_about_format(error)):
                    raise
            else:
                self._formats[key] = index
                return stream
        raise AssertionError("the last way asks for nothing")


def _request(model: Model, route: Route, messages: Sequence[Message]) -> dict[str, Any]:
    parameters = dict(model.parameters)
    if "max_output_tokens" in parameters:
        parameters["max_tokens"] = parameters.pop("max_output_tokens")
    if tools := parameters.get("tools"):
        parameters["tools"] = [{"type": "function", "function": thaw(each)} for each in tools]
        if parameters.get("tool_choice") != "none":
            parameters.pop("schema", None)  # A model that is held to a schema calls no tool.
    return {
        "model": model.name,
        "messages": [
            message.to_dict() | {"content": storable(message.content)} for message in messages
        ],
        "api_base": model.api_base,
        "api_key": route.api_key,
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_retries": 0,  # Retries happen in one place, `calls`.
        "timeout": _READ_TIMEOUT,
        **parameters,
    }


def _check_takes_tools(litellm: Any, route: Route, name: str) -> None:
    if route.provider == "ollama":  # litellm would paste them into the prompt, and parse the reply.
        raise ModelError(f"{name} cannot call tools; write it as ollama_chat/{route.bare_name}")
    listed = (litellm.model_cost.get(each, {}) for each in (name, route.bare_name))
    if any(each.get("supports_function_calling") is False for each in listed):
        raise no_tools_error(name)


def _cost(litellm: Any, route: Route, usage: Any) -> float | None:
    """Only for a name in the price table: litellm prices a mere look-alike at zero."""
    names = (f"{route.provider}/{route.bare_name}", route.bare_name)
    if not usage or not any("input_cost_per_token" in litellm.model_cost.get(n, ()) for n in names):
        return None
    try:
        costs = litellm.cost_per_token(
            model=route.bare_name,
            custom_llm_provider=route.provider,
            prompt_tokens=usage.prompt_tokens,
            completion_tokens=usage.completion_tokens,
            usage_object=usage,
        )
    except Exception:  # The name is priced for another provider only.
        return None
    free = "input_cost_per_token" in litellm.model_cost.get(names[0], ())
    return float(sum(costs)) or (0.0 if free else None)
