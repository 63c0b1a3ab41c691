"""Checks each request's host, origin, token and size, and limits concurrent requests."""

import asyncio
import re
import time
from collections.abc import Collection
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ctxflow_cli.service.access import Tokens, is_loopback
from ctxflow_cli.service.access_log import AccessLog
from ctxflow_cli.service.errors import ApiError, overloaded
from ctxflow_cli.service.metrics import Metrics

_PUBLIC_PATHS = re.compile(r"/(|page/.*|healthz|readyz|docs|openapi\.json|docs-files/.*)")
_HOST = re.compile(r"(\[[^\]]*\]|[^:]*)(:\d+)?")
_BODY_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class RequestPolicy:
    """The settings that `RequestGuard` enforces."""

    tokens: Tokens
    hosts: Collection[str] | None
    """The host names that requests may use besides loopback, or None to allow any."""
    origins: Collection[str]
    max_body_bytes: int
    max_requests: int
    access_log: AccessLog | None


class RequestGuard:
    def __init__(self, app: ASGIApp, policy: RequestPolicy, metrics: Metrics) -> None:
        self._app = app
        self._policy = policy
        self._metrics = metrics
        self._in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, status = time.monotonic(), None

        async def send_and_record(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                self._metrics.record_request(_route_of(scope), status, time.monotonic() - began)
            await send(message)

        try:
            self._check(scope, Headers(scope=scope))
            if "caller" in scope:
                await self._admit(scope, receive, send_and_record)
            else:  # A public path is not limited.
                await self._app(scope, receive, send_and_record)
        except ApiError as error:
            await error.response()(scope, receive, send_and_record)
        except ConnectionAbortedError:
            pass
        finally:
            if log := self._policy.access_log:
                log.write(scope, _route_of(scope), status, time.monotonic() - began)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._in_flight >= self._policy.max_requests and scope["path"] != "/metrics":
            raise overloaded("requests under way")
        self._in_flight += 1
        try:
            await self._app(scope, await self._buffer_body(receive), send)
        finally:
            self._in_flight -= 1

    def _check(self, scope: Scope, headers: Headers) -> None:
        """Check the request's headers, and put its caller in the scope.

        Host and Origin are checked because any web page can reach loopback through the browser,
        even under the page's own host name (DNS rebinding).
        """
        policy, host, origin = self._policy, headers.get("host", "").lower(), headers.get("origin")
        name = found[1] if (found := _HOST.fullmatch(host)) else ""
        if policy.hosts is not None and not (is_loopback(name) or name in policy.hosts):
            raise ApiError(
                403, "the service does not answer to this Host; see --allow-host", "Host"
            )
        if origin not in (None, f"http://{host}", f"https://{host}", *policy.origins):
            raise ApiError(403, "pages of this Origin may not call; see --allow-origin", "Origin")
        if not _PUBLIC_PATHS.fullmatch(scope["path"]):
            scope["caller"] = policy.tokens.caller(headers.get("authorization", ""))
        self._check_size(int(headers.get("content-length", 0)))

    def _check_size(self, size: int) -> None:
        if size > self._policy.max_body_bytes:
            limit = f"{self._policy.max_body_bytes:,} bytes"
            raise ApiError(413, f"the body is over the limit of {limit}; see --max-body", "body")

    async def _buffer_body(self, receive: Receive) -> Receive:
        """Read the whole body to enforce its size limit, since a chunked body states no length."""
        body, has_more = bytearray(), True
        try:
            async with asyncio.timeout(_BODY_TIMEOUT_SECONDS):
                while has_more:
                    if (message := await receive())["type"] == "http.disconnect":
                        raise ConnectionAbortedError
                    body += message.get("body", b"")
                    has_more = message.get("more_body", False)
                    self._check_size(len(body))
        except TimeoutError:
            raise ApiError(
                408, f"the body took over {_BODY_TIMEOUT_SECONDS}s to arrive", "body"
            ) from None
        unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return replay


def _route_of(scope: Scope) -> str:
    return str(getattr(scope.get("route"), "path", "/mcp" if scope["path"] == "/mcp" else "other"))
