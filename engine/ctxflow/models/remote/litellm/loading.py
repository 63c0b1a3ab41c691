"""Imports litellm, and tells whether the program around ctxflow has configured it."""

import logging
import os
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

# The first call would import these on the event loop, stalling every producer and its own reply.
_USED_BY_A_CALL = (
    "openai.resources.chat",
    "anyio._backends._asyncio",
    "litellm.litellm_core_utils.default_encoding",
    "litellm.proxy.openai_files_endpoints.common_utils",
)
_CALLBACKS = (
    *("callbacks", "input_callback", "success_callback", "failure_callback", "service_callback"),
    *("_async_input_callback", "_async_success_callback", "_async_failure_callback"),
)
# Each of these is empty until a program sets it.
_SETTINGS = (
    *("api_key", "openai_key", "openai_like_key", "groq_key", "openrouter_key"),
    *("api_base", "headers", "organization", "project", "secret_manager_client"),
    *("custom_provider_map", "model_alias_map", "cache", "max_budget"),
    *("pre_call_rules", "post_call_rules", "route_all_chat_openai_to_responses"),
    *("client_session", "aclient_session", "ssl_certificate", "ssl_security_level"),
    *("disable_aiohttp_trust_env", "force_ipv4", "use_litellm_proxy"),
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


def host_has_configured() -> bool:
    """Say whether litellm has callbacks, keys or other settings that a call must not bypass."""
    settings = getattr(sys.modules.get("litellm"), "__dict__", {})
    # litellm adds the callback "cache" by itself.
    callbacks = (
        each for name in _CALLBACKS for each in settings.get(name) or () if each != "cache"
    )
    return (
        next(callbacks, None) is not None
        or any(map(settings.get, _SETTINGS))
        or settings.get("ssl_verify", True) is not True
    )
