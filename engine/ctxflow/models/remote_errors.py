"""Turns litellm's exceptions into one plain message each."""

import re
import socket
import ssl
import time
from collections.abc import Iterator
from email.utils import parsedate_to_datetime

from ctxflow.errors import ModelError
from ctxflow.masking import MASK, Masker
from ctxflow.models.credentials import NO_KEY, Route, configured_bases, pairing_advice
from ctxflow.models.resolver import Model

_WRAPPING = re.compile(r"^(?:(?:litellm\.)?\w*(?:Error|Exception|Timeout)\w*(?::| -) )+")
_OVERFLOW = re.compile(r"context[ _](length|size|window)|prompt is too long", re.IGNORECASE)
_NO_CREDIT = re.compile(
    r"insufficient[_ ](quota|balance)|exceeded your current quota|credit balance|余额不足",
    re.IGNORECASE,
)
_NO_SUCH_MODEL = re.compile(r"model.{0,80}(not found|not exist)|(invalid|unknown) model", re.I)
_NO_KEY_GIVEN = re.compile(r"missing credentials|api[_ ]key.{0,40}must be set|no key is set", re.I)
_NO_TOOLS = re.compile(
    r"(not|n't) support.{0,40}(tool|function)|(tool|function).{0,60}(not|un) ?(supported|enabled)"
    r"|tool.{0,30}requires? --|no endpoints.{0,30}tool|不支持.{0,20}(工具|函数|tool|function)",
    re.IGNORECASE,
)
_SHORTEN = (
    "set the model's `window`, so that optional slots are cut to fit; give a slot `max_tokens`; "
    "or choose a model with a larger window"
)


def overflow_error(name: str, detail: str) -> ModelError:
    return ModelError(
        f"the prompt is too long for the context window of {name} ({detail}); {_SHORTEN}"
    )


def no_tools_error(name: str, detail: str = "") -> ModelError:
    fix = "choose one that can with --model, such as openai/gpt-4o-mini or ollama_chat/qwen3"
    return ModelError(f"{name} cannot call tools{f' ({detail})' if detail else ''}; {fix}")


def may_be_about_format(error: Exception) -> bool:
    """Whether a request might have been taken without its `response_format`."""
    if getattr(error, "status_code", None) in (400, 422):
        return not any(kind.search(str(error)) for kind in (_OVERFLOW, _NO_CREDIT, _NO_SUCH_MODEL))
    return bool(re.search(r"response_format|json.schema|grammar", str(error), re.IGNORECASE))


def translate(error: Exception, model: Model, route: Route) -> ModelError:
    kinds = {kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__}
    status, said, name = getattr(error, "status_code", None), _detail(error, route), model.name
    where = f" at {route.server}" if route.server else ""
    if "ContextWindowExceededError" in kinds or status == 413 or _OVERFLOW.search(said):
        return overflow_error(name, said)
    if kinds & {"ConnectError", "ConnectTimeout", "ClientConnectorError"}:
        return _unreachable(error, f"{name}{where}")
    if status == 402 or (_NO_CREDIT.search(said) and "retry" not in said.lower()):
        return ModelError(
            f"the account for {name} is out of credit ({said}); add some, or use --model"
        )
    if status in (401, 403) or _NO_KEY_GIVEN.search(said):
        return ModelError(f"{name}{where} refused access ({said}); {_key_advice(model, route)}")
    if "tools" in model.parameters and _NO_TOOLS.search(said):
        return no_tools_error(name, said.split(". To drop")[0])
    if status == 404 or _NO_SUCH_MODEL.search(said):
        fix = "check the name" + (", and the address, which often ends in /v1" if where else "")
        return ModelError(f"unknown model `{name}`{where} ({said}); {fix}")
    if "UnsupportedParamsError" in kinds:
        problem = said.split(". To drop")[0]
        return ModelError(f"{name} does not take a setting ({problem}); remove it from the flow")
    if "MidStreamFallbackError" in kinds:
        return ModelError(f"the reply from {name} broke off ({said})", transient=True)
    if status in (408, 409, 429) or (isinstance(status, int) and status >= 500):
        problem = "is limiting the rate of calls" if status == 429 else "failed"
        fix = "; lower its `concurrency`" if status == 429 else ""
        message = f"{name}{where} {problem} ({said}){fix}"
        return ModelError(message, transient=True, retry_after=_retry_after(error))
    return ModelError(f"{name}{where} refused the request ({said})")


def _causes(error: BaseException) -> Iterator[BaseException]:
    current: BaseException | None = error
    for _ in range(20):
        if current is None:
            return
        yield current
        current = current.__cause__ or current.__context__


def _detail(error: Exception, route: Route) -> str:
    text = str(error).split(" Original exception:")[0].split("\nTraceback")[0]
    if route.api_key and route.api_key != NO_KEY:
        text = text.replace(route.api_key, MASK)
    # Masked before it is cut, or half a key could get through.
    text = Masker(()).error(_WRAPPING.sub("", " ".join(text.split())))
    return text[:400].rstrip(".") or type(error).__name__


def _unreachable(error: Exception, target: str) -> ModelError:
    reasons = (
        (ConnectionRefusedError, "connection refused", "start the server, or correct its address"),
        (socket.gaierror, "unknown host", "check the address, and your network or proxy"),
        (ssl.SSLError, "TLS failed", "check http or https, and SSL_CERT_FILE for a private CA"),
    )
    for kind, reason, fix in reasons:
        if any(isinstance(cause, kind) for cause in _causes(error)):
            return ModelError(f"cannot connect to {target}: {reason}; {fix}", transient=True)
    fix = "check that the server is running, its address, and your network or proxy"
    return ModelError(f"cannot connect to {target}; {fix}", transient=True)


def _key_advice(model: Model, route: Route) -> str:
    if route.api_key != NO_KEY:
        return f"check {route.key_variable}"
    if model.api_base and model.api_base not in configured_bases(route.provider):
        advice = pairing_advice(model, f"api_key_env: {route.key_variable}")
        return f"no key is sent to a server that only the flow names. To send one, {advice}"
    return f"set {route.key_variable}"


def _retry_after(error: Exception) -> float | None:
    headers = getattr(error, "litellm_response_headers", None) or {}
    value = next((str(v) for k, v in headers.items() if k.lower() == "retry-after"), "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        return float(value)
    try:
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except ValueError:
        return None
