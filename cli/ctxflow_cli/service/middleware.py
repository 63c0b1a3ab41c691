"""What every request passes before it reaches a route."""

import asyncio
import re
import time
from collections.abc import Collection
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ctxflow_cli.service.access import Tokens, is_loopback
from ctxflow_cli.service.errors import ApiError, overloaded
from ctxflow_cli.service.metrics import Metrics

_OPEN_TO_ALL = re.compile(r"/(healthz|docs|openapi\.json|docs-files/.*)")
_HOST = re.compile(r"(\[[^\]]*\]|[^:]*)(:\d+)?")
_BODY_SECONDS = 120


@dataclass(frozen=True)
class Rules:
    tokens: Tokens
    hosts: Collection[str] | None
    """Names besides loopback's by which it may be called. None for any."""
    origins: Collection[str]
    body_bytes: int
    requests: int


class RequestGuard:
    def __init__(self, app: ASGIApp, rules: Rules, metrics: Metrics) -> None:
        self._app = app
        self._rules = rules
        self._metrics = metrics
        self._under_way = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began = time.monotonic()

        async def counting(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "other")
                self._metrics.answered(route, message["status"], time.monotonic() - began)
            await send(message)

        try:
            self._check(scope, Headers(scope=scope))
            await (self._admit if "caller" in scope else self._app)(scope, receive, counting)
        except ApiError as problem:
            await problem.response()(scope, receive, counting)
        except ConnectionAbortedError:
            pass

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._under_way >= self._rules.requests and scope["path"] != "/metrics":
            raise overloaded("requests under way")
        self._under_way += 1
        try:
            await self._app(scope, await self._read_ahead(receive), send)
        finally:
            self._under_way -= 1

    def _check(self, scope: Scope, headers: Headers) -> None:
        """A page in a browser can reach loopback, under its own host's name too."""
        rules, host, origin = self._rules, headers.get("host", "").lower(), headers.get("origin")
        name = found[1] if (found := _HOST.fullmatch(host)) else ""
        if rules.hosts is not None and not (is_loopback(name) or name in rules.hosts):
            raise ApiError(
                403, "the service does not answer to this Host; see --allow-host", "Host"
            )
        if origin not in (None, f"http://{host}", f"https://{host}", *rules.origins):
            raise ApiError(403, "pages of this Origin may not call; see --allow-origin", "Origin")
        if not _OPEN_TO_ALL.fullmatch(scope["path"]):
            scope["caller"] = rules.tokens.caller(headers.get("authorization", ""))
        self._check_size(int(headers.get("content-length", 0)))

    def _check_size(self, size: int) -> None:
        if size > self._rules.body_bytes:
            limit = f"{self._rules.body_bytes:,} bytes"
            raise ApiError(413, f"the body is over the limit of {limit}; see --max-body", "body")

    async def _read_ahead(self, receive: Receive) -> Receive:
        """All of the body, since one that is sent in chunks does not say how long it is."""
        body, has_more = bytearray(), True
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                while has_more:
                    if (message := await receive())["type"] == "http.disconnect":
                        raise ConnectionAbortedError
                    body += message.get("body", b"")
                    has_more = message.get("more_body", False)
                    self._check_size(len(body))
        except TimeoutError:
            raise ApiError(408, f"the body took over {_BODY_SECONDS}s to arrive", "body") from None
        unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def again() -> Message:
            return unread.pop() if unread else await receive()

        return again
