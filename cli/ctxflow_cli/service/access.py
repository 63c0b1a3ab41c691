"""Checks bearer tokens, and decides which user a request may act for."""

import hashlib
import ipaddress
import os
import re
from dataclasses import dataclass

import ctxflow
from ctxflow_cli.service.errors import ApiError

ANONYMOUS = "anonymous"

_MIN_TOKEN_LENGTH = 16


@dataclass(frozen=True, slots=True)
class Caller:
    """The sender of a request, as identified by its token."""

    only_user: str | None = None
    """The user to whom the token is limited, or None if it may act for any user."""

    def user(
        self, requested: str | None, session: str | None = None, *, required: bool = False
    ) -> str:
        """Return the user that the request acts for, and check that the token allows it."""
        if self.only_user and requested not in (None, self.only_user):
            raise ApiError(403, "this token is limited to another `user`", "user")
        if self.only_user is None and requested in (None, ANONYMOUS) and session is not None:
            raise ApiError(400, "a request with a `session` must name its `user`", "user")
        if self.only_user is None and requested is None and required:
            raise ApiError(400, "this request must name its `user`", "user")
        return self.only_user or (ANONYMOUS if requested is None else requested)

    def may_see(self, user: str) -> bool:
        return self.only_user in (None, user)


class Tokens:
    def __init__(self, file: str | None) -> None:
        """Read CTXFLOW_TOKEN, and a `file` in which each line is a token and an optional user."""
        self._callers: dict[bytes, Caller] = {}
        if token := os.environ.get("CTXFLOW_TOKEN", "").strip():
            self._add("CTXFLOW_TOKEN", token, None)
        lines = enumerate(ctxflow.read_text(file).split("\n") if file else (), 1)
        given = [
            (n, line.strip().split(maxsplit=1))
            for n, line in lines
            if line.strip()[:1] not in ("", "#")
        ]
        if file and not given:
            raise ctxflow.InputError(f"{file} has no token; write one on each line")
        for number, (token, *user) in given:
            self._add(f"the token at {file}:{number}", token, next(iter(user), None))

    def __bool__(self) -> bool:
        return bool(self._callers)

    def _add(self, source: str, token: str, user: str | None) -> None:
        if len(token) < _MIN_TOKEN_LENGTH or not re.fullmatch("[!-~]+", token):
            raise ctxflow.InputError(
                f"{source} must be at least {_MIN_TOKEN_LENGTH} ASCII characters, with no space; "
                "`openssl rand -hex 24` makes one"
            )
        if self._callers.setdefault(_digest(token), Caller(user)) != Caller(user):
            raise ctxflow.InputError(f"{source} is given twice; give each user their own token")

    def caller(self, authorization: str) -> Caller:
        """Return the caller for an `Authorization` header, or refuse it with a 401.

        Tokens are looked up by digest, so that the lookup's timing reveals nothing about them.
        """
        scheme, _, token = authorization.partition(" ")
        found = self._callers.get(_digest(token.strip())) if scheme.lower() == "bearer" else None
        if self and found is None:
            message = "send a valid token, as `Authorization: Bearer TOKEN`"
            raise ApiError(401, message, headers={"WWW-Authenticate": "Bearer"})
        return found or Caller()


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False
