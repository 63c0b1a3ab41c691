"""Tokens, and whom a request may speak for."""

import hashlib
import ipaddress
import os
import re
from dataclasses import dataclass

import ctxflow
from ctxflow_cli.service.errors import ApiError

ANONYMOUS = "anonymous"

_SHORTEST_TOKEN = 16


@dataclass(frozen=True, slots=True)
class Caller:
    only: str | None = None
    """The one user to whom its token is limited."""

    def user(
        self, named: str | None, session: str | None = None, *, is_needed: bool = False
    ) -> str:
        if self.only and named not in (None, self.only):
            raise ApiError(403, "this token is limited to another `user`", "user")
        if self.only is None and named in (None, ANONYMOUS) and session is not None:
            raise ApiError(400, "a request with a `session` must name its `user`", "user")
        if self.only is None and named is None and is_needed:
            raise ApiError(400, "this request must name its `user`", "user")
        return self.only or (ANONYMOUS if named is None else named)

    def may_see(self, user: str) -> bool:
        return self.only in (None, user)


class Tokens:
    def __init__(self, file: str | None) -> None:
        """From CTXFLOW_TOKEN, and from a file with a token on each line, and perhaps a user."""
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

    def _add(self, place: str, token: str, user: str | None) -> None:
        if len(token) < _SHORTEST_TOKEN or not re.fullmatch("[!-~]+", token):
            raise ctxflow.InputError(
                f"{place} must be at least {_SHORTEST_TOKEN} ASCII characters, with no space; "
                "`openssl rand -hex 24` makes one"
            )
        if self._callers.setdefault(_digest(token), Caller(user)) != Caller(user):
            raise ctxflow.InputError(f"{place} is given twice; give each user their own")

    def caller(self, authorization: str) -> Caller:
        """Looked up by digest, so that the time it takes says nothing of a token."""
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
