"""The interface of a transport, and the choice between the two."""

import os
import re
from collections.abc import Sequence
from typing import Protocol
from urllib.parse import urlsplit

from ctxflow.models.catalog import entry_for
from ctxflow.models.providers import rules_for
from ctxflow.models.remote.direct.network import proxy_for
from ctxflow.models.remote.direct.transport import DirectTransport
from ctxflow.models.remote.litellm.loading import host_has_configured
from ctxflow.models.remote.litellm.transport import LitellmTransport
from ctxflow.models.remote.replies import ReplyReader
from ctxflow.models.remote.request import ChatRequest
from ctxflow.models.remote.routes import Route
from ctxflow.models.remote.usage import Usage
from ctxflow.models.resolver import Model, provider_of

# These turn on features that only litellm has: client certificates, workload identity and so on.
_LITELLM_VARIABLES = (
    *("SSL_CERTIFICATE", "SSL_SECURITY_LEVEL", "SSL_ECDH_CURVE", "DISABLE_AIOHTTP_TRUST_ENV"),
    *("OPENAI_IDENTITY_PROVIDER_ID", "USE_LITELLM_PROXY"),
    "LITELLM_ROUTE_ALL_CHAT_OPENAI_TO_RESPONSES",
)


class Transport(Protocol):
    """Carries requests to a provider. Its methods fail with ProviderError or ModelError."""

    async def load(self) -> None:
        """Import what the transport needs, off the event loop."""

    def route(self, model: Model) -> Route: ...

    async def connect(self, route: Route) -> None:
        """Begin to open a connection, and return without waiting for it."""

    async def send(self, request: ChatRequest, reader: ReplyReader) -> None: ...

    def price(self, request: ChatRequest, usage: Usage) -> float | None: ...

    def embed(self, model: Model, route: Route, texts: Sequence[str]) -> list[dict[str, object]]:
        """Return the rows of an embeddings response. It blocks."""


def transport_for(model: Model) -> Transport:
    """Choose the direct transport wherever it does all that litellm would. It reads the table."""
    return DirectTransport() if _can_go_direct(model) else LitellmTransport()


def _can_go_direct(model: Model) -> bool:
    provider = provider_of(model.name)
    rules = rules_for(provider, "")
    if model.transport == "litellm" or not rules.direct or "://" in model.name:
        return False
    if any(map(os.environ.get, _LITELLM_VARIABLES)) or host_has_configured():
        return False
    base = model.server or rules.base_url or ""
    if rules.litellm_urls and re.search(rules.litellm_urls, base):
        return False
    if not (proxy_for(base) or "http").startswith("http"):  # Such as SOCKS.
        return False
    if "/" not in model.name and entry_for(model.name).get("litellm_provider") != "openai":
        return False
    return provider != "openai" or not _needs_another_api(model, base)


def _needs_another_api(model: Model, base: str) -> bool:
    """Return whether an OpenAI model lacks chat completions, or cannot reason with tools there."""
    name, entry = model.name.removeprefix("openai/"), entry_for(model.name)
    if name.startswith("responses/") or entry.get("mode") in ("responses", "completion"):
        return True
    series = re.match(r"gpt-(\d+)(?:\.(\d+))?(?![^.-])", name)
    if not series or "tools" not in model.parameters:
        return False
    version, effort = (
        (int(series[1]), int(series[2] or 0)),
        model.parameters.get("reasoning_effort"),
    )
    if effort and (effort != "none" or entry.get("supports_none_reasoning_effort") is False):
        return version >= (5, 4)
    is_openai = f".{urlsplit(base).hostname}".endswith(".api.openai.com")
    reasons = not effort and entry.get("default_reasoning_effort") != "none"
    return is_openai and reasons and version >= (5, 6)
