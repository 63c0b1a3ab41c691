"""Sends chat and embedding requests straight to a server that speaks OpenAI's protocol."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from ctxflow.errors import CtxflowError
from ctxflow.models.backend import load_once
from ctxflow.models.catalog import entry_for, resolve_alias
from ctxflow.models.providers import rules_for
from ctxflow.models.remote.direct.network import ca_bundle, proxy_for, tls_context
from ctxflow.models.remote.direct.pricing import price
from ctxflow.models.remote.errors import ProviderError
from ctxflow.models.remote.replies import ReplyReader
from ctxflow.models.remote.request import ChatRequest
from ctxflow.models.remote.routes import (
    EMBEDDING_SECONDS,
    NO_KEY,
    Route,
    check_header,
    check_server,
    make_route,
)
from ctxflow.models.remote.usage import Usage
from ctxflow.models.resolver import Model, provider_of

if TYPE_CHECKING:
    import httpx

    from ctxflow.models.remote.direct.pool import Address


def import_pool() -> None:
    import_module("ctxflow.models.remote.direct.pool")


class DirectTransport:
    async def load(self) -> None:
        await load_once("aiohttp", import_pool)

    def route(self, model: Model) -> Route:
        provider, entry = provider_of(model.name), entry_for(model.name)
        name = resolve_alias(model.name).removeprefix(f"{provider}/")
        rules, variable = rules_for(provider, name), f"{provider.upper()}_API_KEY"
        usual_key = _first_set((variable, *rules.other_key_variables))
        missing = variable if rules.needs_key and not usual_key else None
        route = make_route(model, provider, name, entry, lambda: missing)
        check_server(model, route)
        key = check_header(model, route.key_variable, route.api_key or usual_key or NO_KEY)
        return replace(route, api_key=key)

    async def connect(self, route: Route) -> None:
        from ctxflow.models.remote.direct.pool import current_pool

        (await current_pool()).open_ahead(await _chat_address(route))

    async def send(self, request: ChatRequest, reader: ReplyReader) -> None:
        from ctxflow.models.remote.direct.pool import current_pool

        route, body = request.route, _encode(_body(request))
        pool, address = await current_pool(), await _chat_address(route)
        try:
            await pool.post(
                address, _headers(route), body, reader.add, follows_redirects=_may_redirect(route)
            )
        except (ProviderError, CtxflowError):
            raise
        except Exception as error:  # A lost connection, or a chunk of the wrong shape.
            if not reader.is_complete:
                reason = str(error) or type(error).__name__
                raise ProviderError(reason, None, is_mid_stream=reader.has_begun) from error

    def price(self, request: ChatRequest, usage: Usage) -> float | None:
        return price(request.route.entry, usage, request.service_tier, datetime.now(UTC))

    def embed(self, model: Model, route: Route, texts: Sequence[str]) -> list[dict[str, object]]:
        import httpx

        url, body = _url(route, "embeddings"), _encode({"model": route.bare_name, "input": texts})
        try:
            client = _blocking_client(os.getpid(), proxy_for(url), ca_bundle())
            response = client.post(
                url, headers=_headers(route), content=body, follow_redirects=_may_redirect(route)
            )
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise ProviderError(str(error) or type(error).__name__, None) from error
        if not response.is_success:
            status, headers = response.status_code, response.headers
            raise ProviderError.from_response(status, response.content, headers)
        return list(response.json()["data"])


def _body(request: ChatRequest) -> dict[str, Any]:
    rules = request.route.rules
    body = {"model": request.route.bare_name, **request.fields(), **rules.body}
    if "max_tokens" in body:
        body[rules.max_tokens_field] = body.pop("max_tokens")
    if effort := body.pop("reasoning_effort", None):
        body |= rules.efforts.get(effort) or {"reasoning_effort": effort, **rules.with_effort}
    return body | request.params


def _encode(body: dict[str, Any]) -> bytes:
    return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def _headers(route: Route) -> dict[str, str]:
    from_variables = {name: _first_set(each) for name, each in route.rules.header_variables.items()}
    headers = {
        "Authorization": f"Bearer {route.api_key}",
        "Content-Type": "application/json",
        "User-Agent": "ctxflow",
        **{
            name: value
            for name, value in from_variables.items()
            if value and route.api_key != NO_KEY
        },
        **route.headers,
    }
    return dict({name.lower(): (name, value) for name, value in headers.items()}.values())


def _may_redirect(route: Route) -> bool:
    """Return whether to follow redirects, which drop the key but not the user's own headers."""
    return not route.headers


def _first_set(variables: Sequence[str]) -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in variables)), None)


def _url(route: Route, endpoint: str) -> str:
    base = urlsplit(route.server or route.rules.base_url or "")
    path = base.path.rstrip("/").removesuffix(f"/{endpoint}")
    return base._replace(path=f"{path}/{endpoint}").geturl()


async def _chat_address(route: Route) -> "Address":
    from ctxflow.models.remote.direct.pool import Address

    url = _url(route, "chat/completions")
    proxy = proxy_for(url)
    if not any(each.startswith("https") for each in (url, proxy or "")):
        return Address(url, proxy, True)
    bundle = ca_bundle()
    return Address(url, proxy, await load_once(f"TLS {bundle}", partial(tls_context, bundle)))


@cache
def _blocking_client(process: int, proxy: str | None, bundle: str | None) -> "httpx.Client":
    """Return the client for embeddings, whose threads cannot use an event loop's connections."""
    import httpx

    return httpx.Client(
        proxy=proxy,
        verify=tls_context(bundle),
        trust_env=False,
        timeout=EMBEDDING_SECONDS,
    )
