"""Every answer is JSON, and every error has the form that OpenAI's clients expect."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

import ctxflow

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_HOW = "; send one JSON object, in UTF-8, with `Content-Type: application/json`"
_STATUSES = (
    (ctxflow.InputError, 400),
    (ctxflow.NotReadyError, 409),
    (ctxflow.StoreError, 503),
    (ctxflow.FlowError, 503),
    (ctxflow.CtxflowError, 502),
)
_FIELD = re.compile(
    r"(?:unknown )?input `(?P<input>[^`]*)`|the `?(?P<own>user|session|client|text|value)\b"
)


def encoded(data: Any) -> bytes:
    """Half of a surrogate pair comes out as the escape that JSON has for it."""
    return json.dumps(data, ensure_ascii=False, separators=(",", ":")).encode(
        errors="backslashreplace"
    )


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return encoded(content)


class Fault(BaseModel):
    message: str
    type: str
    param: str | None


class Refusal(BaseModel):
    error: Fault


class ApiError(Exception):
    def __init__(
        self,
        status: int,
        message: str,
        field: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        usual = "server_error" if status >= 500 else "invalid_request_error"
        self.body = {
            "error": {"message": message, "type": _TYPES.get(status, usual), "param": field}
        }
        self._status = status
        self._headers = headers

    def response(self) -> Json:
        return Json(self.body, self._status, self._headers)


def overloaded(what: str) -> ApiError:
    return ApiError(
        429, f"the service has too many {what}; try again", headers={"Retry-After": "1"}
    )


@contextmanager
def about(field: str) -> Iterator[None]:
    """Bad input that names no other field is this one's fault."""
    try:
        yield
    except ctxflow.InputError as error:
        raise api_error_of(error, field) from None


def api_error_of(error: Exception, field: str | None = None) -> ApiError:
    match error:
        case ApiError():
            return error
        case RequestValidationError():
            faults = [(_place(each), each["msg"]) for each in error.errors()[:10]]
            message = "; ".join(f"`{at}`: {why}" for at, why in faults)
            return ApiError(422, message + _HOW * (faults[0][0] == "body"), faults[0][0])
        case HTTPException(status_code=400):
            return ApiError(400, error.detail + _HOW, "body")
        case HTTPException():
            return ApiError(error.status_code, error.detail, headers=error.headers)
    message = re.sub(r" \(on the command line: [^)]*\)", "", str(error))
    if named := _FIELD.match(message):
        field = named["own"] or f"inputs.{named['input']}"
    return ApiError(
        next(code for kind, code in _STATUSES if isinstance(error, kind)), message, field
    )


def _place(fault: Mapping[str, Any]) -> str:
    is_whole = fault["type"] == "json_invalid" or len(fault["loc"]) < 2
    return "body" if is_whole else ".".join(map(str, fault["loc"][1:]))


def handle_errors(app: FastAPI) -> None:
    async def handle(_request: Request, error: Exception) -> Json:
        return api_error_of(error).response()

    for kind in (ApiError, RequestValidationError, HTTPException, ctxflow.CtxflowError):
        app.add_exception_handler(kind, handle)
