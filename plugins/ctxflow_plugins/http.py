"""The `http` producer."""

import asyncio
import json
import re
import ssl
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, Any

import ctxflow

if TYPE_CHECKING:
    import httpx

_MAX_REDIRECTS = 5
_NOT_TEXT = re.compile(r"audio/|video/|image/(?!svg)|application/(pdf|zip|vnd\.openxml)")
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")


@ctxflow.producer
async def http(
    url: str,
    params: dict[str, Any] | None = None,
    headers: dict[str, Any] | None = None,
    timeout: timedelta = timedelta(seconds=30),
    max_bytes: int = 8 * 1024 * 1024,
) -> ctxflow.Text:
    """The text that a GET request gives. Fields: status, content_type, and data if it is JSON."""
    if not re.match(r"https?://[^/\s]", url or "", re.IGNORECASE):
        raise ctxflow.ProducerError(f"`url` must begin with http:// or https://, not `{url}`")
    ctxflow.source_url(url)
    tls = await asyncio.to_thread(_tls_context)
    import httpx

    try:
        async with (
            asyncio.timeout(timeout.total_seconds()),
            httpx.AsyncClient(verify=tls, timeout=None) as client,
        ):
            given = {name: value for name, value in (params or {}).items() if value is not None}
            address = httpx.URL(url).copy_merge_params(given) if given else httpx.URL(url)
            return await _get(client, address, _headers(headers or {}), max_bytes)
    except TimeoutError:
        problem = f"timed out after {timeout.total_seconds():g}s; raise `timeout` under `with`"
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        problem = f"failed ({error or type(error).__name__}); check the address and the server"
    raise ctxflow.ProducerError(f"GET {_without_query(url)} {problem}")


@cache
def _tls_context() -> ssl.SSLContext:
    """Load the certificates and httpx's lazy imports, which would stall the event loop."""
    import httpx

    context = httpx.create_ssl_context()
    httpx.AsyncHTTPTransport(verify=context)
    __import__("anyio._backends._asyncio")
    return context


def _without_query(url: object) -> str:
    """Return a URL without its query string, which may hold a token."""
    return str(url).split("?")[0]


def _headers(given: dict[str, Any]) -> dict[bytes, bytes]:
    headers = {}
    for name, value in given.items():
        if value is None:
            continue
        text = value.strip() if isinstance(value, str) else json.dumps(value)
        if not _HEADER_NAME.fullmatch(name) or re.search("[\r\n\0]", text):
            raise ctxflow.ProducerError(
                f"the header {name!r} cannot be sent: keep its name plain and its value on one line"
            )
        headers[name.encode()] = text.encode()
    return headers


async def _get(
    client: "httpx.AsyncClient", url: "httpx.URL", headers: dict[bytes, bytes], max_bytes: int
) -> ctxflow.Text:
    for _ in range(_MAX_REDIRECTS + 1):
        async with client.stream("GET", url, headers=headers) as response:
            if response.next_request is None:
                return await _read(response, max_bytes)
            target = response.next_request.url
        same_server = (target.scheme, target.netloc) == (url.scheme, url.netloc)
        to_https = (url.scheme, target.scheme, target.netloc) == ("http", "https", url.netloc)
        if not (same_server or to_https):
            ctxflow.source_url(str(target))
        # Any header may be a credential, and httpx would drop only Authorization.
        url, headers = target, headers if same_server or to_https else {}
    raise ctxflow.ProducerError(
        f"GET {_without_query(url)} redirects over {_MAX_REDIRECTS} times; use the final address"
    )


async def _read(response: "httpx.Response", max_bytes: int) -> ctxflow.Text:
    request = f"GET {_without_query(response.url)}"
    kind = response.headers.get("content-type", "").split(";")[0].strip().lower()
    if not response.is_success:
        raise ctxflow.ProducerError(f"{request} gave {await _failure(response)}")
    if _NOT_TEXT.match(kind):
        raise ctxflow.ProducerError(f"{request} gave {kind}, which is not text; check `url`")
    body = await _body(response, max_bytes)
    if body is None:
        raise ctxflow.ProducerError(f"{request} gave over {max_bytes:,} bytes; raise `max_bytes`")
    # As in browsers, these labels are read as GB18030, the superset that such pages really use.
    charset = response.charset_encoding
    charset = {"gb2312": "gb18030", "gbk": "gb18030"}.get(charset or "", charset)
    text = ctxflow.decode_text(body, name=f"the reply to {request}", encoding=charset)
    fields: dict[str, Any] = {"status": response.status_code, "content_type": kind}
    try:
        fields["data"] = json.loads(text, parse_constant=str)
    except (ValueError, RecursionError) as error:
        if kind.endswith(("/json", "+json")) and text.strip():
            raise ctxflow.ProducerError(
                f"{request} gave broken JSON ({error}); give the slot a `retry`"
            ) from None
    return ctxflow.Text(text, **fields)


async def _body(response: "httpx.Response", max_bytes: int) -> bytes | None:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > max_bytes:
            return None
    return bytes(body)


async def _failure(response: "httpx.Response") -> str:
    status = response.status_code
    fix = "check `headers`" if status in (401, 403) else "check `url` and `params`"
    fix = "give the slot a `retry`" if status == 429 or status >= 500 else fix
    # The body is quoted whole or not at all, since a secret that is cut in two cannot be masked.
    detail = (await _body(response, 400) or b"").decode(errors="replace").strip()
    return f"{status} {response.reason_phrase}{f' ({detail})' if detail else ''}; {fix}"
