"""Recovers a provider's own error from the exceptions that litellm wraps around it."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from ctxflow.models.remote.errors import ProviderError, causes

_WRAPPING = re.compile(r"^(?:(?:litellm\.)?\w*(?:Error|Exception|Timeout)\w*(?::| -)? )+")
_TRAILER = re.compile(r" Original exception:|\nTraceback|\.? To drop ")


def provider_error(error: Exception, *, is_mid_stream: bool = False) -> ProviderError:
    """Convert one of litellm's exceptions. The caller must raise the result `from` it."""
    if found := next((each for each in causes(error) if isinstance(each, ProviderError)), None):
        return found
    status = getattr(error, "status_code", None)
    status = status if isinstance(status, int) and status >= 400 else None
    headers = getattr(error, "litellm_response_headers", None) or getattr(error, "headers", None)
    more: dict[str, Any] = {"headers": headers, "is_mid_stream": is_mid_stream}
    for body in _bodies(error):  # Only the first is used. It may be any JSON value, even null.
        return ProviderError.from_body(body, status, **more)
    message = _WRAPPING.sub("", _TRAILER.split(str(error))[0]) or type(error).__name__
    return ProviderError(message, status, body=type(error).__name__, **more)


def _bodies(error: Exception) -> Iterator[Any]:
    """Yield the error bodies in the chain of exceptions, innermost (the provider's own) first."""
    for cause in reversed(list(causes(error))):
        if isinstance(body := getattr(cause, "body", None), Mapping) and body:
            yield body
        with suppress(Exception):  # It has no response, or one that is unread or is not JSON.
            yield json.loads(cause.response.content)  # type: ignore[attr-defined]
        with suppress(AttributeError, TypeError, ValueError):
            yield json.loads(cause.message)  # type: ignore[attr-defined]
