"""Pooled HTTP connections, one pool for each event loop. Importing this imports aiohttp."""

import asyncio
import math
import ssl
import time
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
from yarl import URL

from ctxflow.models.remote.direct.sse import EventReader
from ctxflow.models.remote.errors import ProviderError

# The step's `timeout` bounds the whole call.
_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=30)
_KEEP_ALIVE_SECONDS = 60
_FRESH_SECONDS = 1.0
# A connection can be reused only if its response is read to the end, which follows `[DONE]`.
_DRAIN_SECONDS = 0.1
_MAX_ERROR_BYTES = 100_000


@dataclass(frozen=True, slots=True)
class Address:
    url: str
    proxy: str | None
    tls: ssl.SSLContext | bool


class _Connector(aiohttp.TCPConnector):
    def __del__(self, *_: object) -> None:
        """Stay quiet about idle connections: the blocking API's event loop is never shut down."""


class Pool:
    def __init__(self) -> None:
        # Each model's `concurrency` is the only limit.
        self._connector = _Connector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS)
        self._opening: dict[Address, asyncio.Task[None]] = {}
        self._used_at: dict[Address, float] = {}
        self._lifetime = self._until_shutdown()

    async def _until_shutdown(self) -> AsyncGenerator[None, None]:
        """Close the pool with the loop: `asyncio.run` first closes unfinished generators."""
        try:
            yield
        finally:
            _pools.pop(asyncio.get_running_loop(), None)
            await self._connector.close()

    def open_ahead(self, address: Address) -> None:
        """Begin to open a connection, unless one is idle or was just used. No request is sent."""
        is_in_use = time.monotonic() < self._used_at.get(address, -math.inf) + _FRESH_SECONDS
        if not (is_in_use or address in self._opening):
            self._opening[address] = asyncio.create_task(self._open(address))

    async def _open(self, address: Address) -> None:
        try:
            with suppress(aiohttp.ClientError, OSError, ValueError):  # The request will report it.
                request = aiohttp.ClientRequest(
                    "POST",
                    URL(address.url),
                    loop=asyncio.get_running_loop(),
                    proxy=URL(address.proxy) if address.proxy else None,
                    ssl=address.tls,
                )
                (await self._connector.connect(request, [], _TIMEOUT)).release()
        finally:
            del self._opening[address]

    async def post(
        self,
        address: Address,
        headers: Mapping[str, str],
        body: bytes,
        on_value: Callable[[Mapping[str, object]], None],
        *,
        follows_redirects: bool,
    ) -> None:
        """Send a request, and pass on each JSON value in its response."""
        self._used_at[address] = time.monotonic()
        if opening := self._opening.get(address):
            await asyncio.wait([opening])
        session = aiohttp.ClientSession(
            connector=self._connector,
            connector_owner=False,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=_TIMEOUT,
        )
        async with (
            session,
            session.post(
                address.url,
                data=body,
                headers=headers,
                proxy=address.proxy,
                ssl=address.tls,
                allow_redirects=follows_redirects,
            ) as response,
        ):
            if response.status >= 300:
                content = await _head(response)
                raise ProviderError.from_response(response.status, content, response.headers)
            await _read(response, on_value)


async def _head(response: aiohttp.ClientResponse) -> bytes:
    try:
        return await response.content.readexactly(_MAX_ERROR_BYTES)
    except asyncio.IncompleteReadError as shorter:
        return shorter.partial


async def _read(
    response: aiohttp.ClientResponse, on_value: Callable[[Mapping[str, object]], None]
) -> None:
    events = EventReader()
    async for received in response.content.iter_any():
        for value in events.feed(received):
            on_value(value)
        if events.is_done:
            with suppress(TimeoutError, aiohttp.ClientError):
                async with asyncio.timeout(_DRAIN_SECONDS):
                    await response.content.read()
            return
    for value in events.finish():
        on_value(value)


_pools: dict[asyncio.AbstractEventLoop, Pool] = {}


async def current_pool() -> Pool:
    loop = asyncio.get_running_loop()
    if loop not in _pools:
        for closed in [each for each in list(_pools) if each.is_closed()]:
            _pools.pop(closed, None)
        _pools[loop] = Pool()
        await anext(_pools[loop]._lifetime)
    return _pools[loop]
