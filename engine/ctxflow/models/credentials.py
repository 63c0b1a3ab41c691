"""Which key may go to which server."""

import os
from dataclasses import dataclass, field
from typing import Any

from ctxflow.errors import ModelError
from ctxflow.models.resolver import Model
from ctxflow.models.settings import Endpoint, settings_path

# Without a key of its own, litellm would send the provider's usual one to any server.
NO_KEY = "no-key"
# Known to send no credential but the key that they are given. Others, such as Bedrock, Vertex
# and Azure, find credentials on the machine by themselves.
KEY_ONLY_PROVIDERS = (
    "openai",
    "anthropic",
    "deepseek",
    "hosted_vllm",
    "lm_studio",
    "ollama",
    "ollama_chat",
)


@dataclass(frozen=True, slots=True)
class Route:
    provider: str
    bare_name: str
    api_key: str | None = field(repr=False)
    """None leaves it to litellm to find the provider's usual credentials."""
    key_variable: str
    server: str | None


def configured_bases(provider: str) -> list[str]:
    """The addresses that the environment gives for a provider."""
    prefix = provider.upper().removesuffix("_CHAT")
    values = (os.environ.get(f"{prefix}_{suffix}", "") for suffix in ("BASE_URL", "API_BASE"))
    return [value.rstrip("/") for value in values if value]


def find_route(litellm: Any, model: Model) -> Route:
    bare_name, provider, found_key = _provider(litellm, model)
    bases = configured_bases(provider)
    endpoint = model.endpoint or Endpoint()
    variable = endpoint.api_key_env or f"{provider.upper()}_API_KEY"
    unpaired = model.api_base not in (None, *bases) and endpoint.provider != provider
    key = None
    if unpaired and provider not in KEY_ONLY_PROVIDERS:
        raise ModelError(
            f"{model.name} could send your credentials to {model.api_base}, which only the flow "
            f"pairs them with; if you trust it, {pairing_advice(model, f'provider: {provider}')}"
        )
    if endpoint.api_key_env:
        key = os.environ.get(variable, "").strip()
        if not key:
            raise ModelError(f"{model.name} needs a key: set {variable}, as {settings_path()} says")
    elif unpaired:
        key = NO_KEY
    elif not found_key and (missing := _missing_key(litellm, model.name, provider)):
        if not bases and not model.api_base:
            raise ModelError(
                f"{model.name} needs a key: set the environment variable {missing}, "
                "or choose another model with --model"
            )
        key = NO_KEY  # A server of the user's own may well need none.
    return Route(provider, bare_name, key, variable, model.api_base or next(iter(bases), None))


def pairing_advice(model: Model, grant: str) -> str:
    return f'add `endpoints: [{{api_base: "{model.api_base}", {grant}}}]` to {settings_path()}'


def _provider(litellm: Any, model: Model) -> tuple[str, str, str | None]:
    if "://" in model.name:  # Some providers would take it as the server, and send it their key.
        raise ModelError("a model's name cannot hold an address; give that as its `api_base`")
    try:
        bare_name, provider, key, _base = litellm.get_llm_provider(model.name)
    except Exception:
        raise ModelError(
            f"unknown model `{model.name}`: write it as PROVIDER/NAME, such as openai/gpt-4o-mini "
            "or ollama_chat/qwen3; for any OpenAI-compatible server, use openai/NAME"
        ) from None
    return bare_name, provider, key


def _missing_key(litellm: Any, name: str, provider: str) -> str | None:
    """Only where a plain key is the one way in; clouds have ways that cannot be seen from here."""
    if litellm.api_key or getattr(litellm, f"{provider}_key", None):
        return None
    if os.environ.get(f"{provider.upper()}_API_KEY") == "":
        return f"{provider.upper()}_API_KEY"
    report = litellm.validate_environment(name)
    missing = [] if report["keys_in_environment"] else report["missing_keys"]
    return " or ".join(missing) if all(each.endswith("_API_KEY") for each in missing) else None
