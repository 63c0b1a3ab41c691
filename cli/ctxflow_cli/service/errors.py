"""Encodes JSON responses, and turns errors into the form that OpenAI's clients expect."""

import json
import logging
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
from ctxflow_cli.error_text import without_cli_hint
from ctxflow_cli.service.redaction import redacted

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded"}
_BODY_HINT = "; send one JSON object, in UTF-8, with `Content-Type: application/json`"
_STATUSES = (
    (ctxflow.NotFoundError, 404),
    (ctxflow.InputError, 400),
    (ctxflow.NotReadyError, 409),
    (ctxflow.StoreError, 503),
    (ctxflow.FlowError, 503),
    (ctxflow.CtxflowError, 502),
)
_FIELD = re.compile(
    r"(?:unknown )?input `(?P<input>[^`]*)`|"
    r"the `?(?P<field>user|session|client|timezone|text|value|answer|question"
    r"|(?:tool_)?messages|tools|max_tokens)\b"
)


_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def encoded(data: Any) -> bytes:
    """Encode data as compact UTF-8 JSON. A lone surrogate becomes a JSON escape."""
    return _ENCODER.encode(data).encode(errors="backslashreplace")


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return encoded(content)


class Fault(BaseModel):
    """The details of an error."""

    message: str
    type: str
    param: str | None
    code: str | None


class Refusal(BaseModel):
    """The body of every error response."""

    error: Fault


class ApiError(Exception):
    """An error to send to the client. `field` names the part of the request that caused it."""

    def __init__(
        self,
        status: int,
        message: str,
        field: str | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        code: str | None = None,
    ) -> None:
        default_type = "server_error" if status >= 500 else "invalid_request_error"
        self.message = redacted(message)
        about = {"type": _TYPES.get(status, default_type), "code": code or _CODES.get(status)}
        self.body = {"error": {"message": self.message, "param": field, **about}}
        self._status = status
        self._headers = headers

    def response(self) -> Json:
        return Json(self.body, self._status, self._headers)


def overloaded(what: str) -> ApiError:
    return ApiError(
        429, f"the service has too many {what}; try again", headers={"Retry-After": "1"}
    )


@contextmanager
def blame_field(field: str) -> Iterator[None]:
    """Attribute an `InputError` to `field`, unless its message names another field."""
    try:
        yield
    except ctxflow.InputError as error:
        raise api_error_of(error, field) from None


def api_error_of(error: Exception, field: str | None = None) -> ApiError:
    match error:
        case ApiError():
            return error
        case RequestValidationError():
            problems = [(_field_of(each), each["msg"]) for each in error.errors()[:10]]
            message = "; ".join(f"`{at}`: {why}" for at, why in problems)
            field = problems[0][0]
            if field == "body":
                message += _BODY_HINT
            return ApiError(422, message, field)
        case HTTPException(status_code=400):
            return ApiError(400, error.detail + _BODY_HINT, "body")
        case HTTPException(status_code=404):
            return ApiError(
                404, "there is no such route; /docs lists them, and most begin with /v1"
            )
        case HTTPException():
            return ApiError(error.status_code, error.detail, headers=error.headers)
    message = without_cli_hint(error)
    if named := _FIELD.match(message):
        field = named["field"] or f"inputs.{named['input']}"
    status = next(code for kind, code in _STATUSES if isinstance(error, kind))
    if status >= 500:  # The caller is not told the paths and addresses that the operator needs.
        logging.getLogger("ctxflow").error("%s", message)
    return ApiError(status, message, field)


def _field_of(problem: Mapping[str, Any]) -> str:
    is_whole_body = problem["type"] == "json_invalid" or len(problem["loc"]) < 2
    return "body" if is_whole_body else ".".join(map(str, problem["loc"][1:]))


def handle_errors(app: FastAPI) -> None:
    async def handle(_request: Request, error: Exception) -> Json:
        return api_error_of(error).response()

    for kind in (ApiError, RequestValidationError, HTTPException, ctxflow.CtxflowError):
        app.add_exception_handler(kind, handle)
