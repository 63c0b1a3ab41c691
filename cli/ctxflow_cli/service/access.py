"""Checks bearer tokens, and decides which users and flows a request may reach."""

import hashlib
import ipaddress
import logging
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

import ctxflow
from ctxflow_cli.service.errors import ApiError
from ctxflow_cli.service.file_states import file_states

ANONYMOUS = "anonymous"

_MIN_TOKEN_LENGTH = 16
_OPTION = re.compile(r"\s+(flows|approves)=")

log = logging.getLogger("ctxflow")


@dataclass(frozen=True, slots=True)
class Caller:
    """The sender of a request, as identified by its token."""

    only_user: str | None = None
    """The one user to whom the token is limited."""
    tenant: str | None = None
    """The tenant to whose users it is limited. Their names begin with this and a slash."""
    flows: frozenset[str] | None = None
    approves: frozenset[str] = frozenset()
    """The users whose tool calls it may approve: names, tenants such as `acme/*`, or `*`."""
    token_id: str | None = field(default=None, compare=False)
    """The start of the token's digest, for the access log."""

    @property
    def is_limited(self) -> bool:
        return self != Caller()

    @property
    def anonymous(self) -> str:
        """The user of this caller's requests that name none. Each tenant has its own."""
        return f"{self.tenant}/{ANONYMOUS}" if self.tenant else ANONYMOUS

    def user(
        self, requested: str | None, session: str | None = None, *, required: bool = False
    ) -> str:
        """Return the user that the request acts for, and check that the token allows it."""
        if requested is not None and not self.may_see(requested):
            whose = (
                f"a `user` that begins with `{self.tenant}/`" if self.tenant else "another `user`"
            )
            raise ApiError(403, f"this token is limited to {whose}", "user")
        if self.only_user is None and requested in (None, self.anonymous) and session is not None:
            raise ApiError(400, "a request with a `session` must name its `user`", "user")
        if self.only_user is None and requested is None and required:
            raise ApiError(
                400, "this request must name its `user`, as in the header X-Ctxflow-User", "user"
            )
        return self.only_user or (self.anonymous if requested is None else requested)

    def may_see(self, user: str) -> bool:
        return user.startswith(f"{self.tenant}/") if self.tenant else self.only_user in (None, user)

    def may_use(self, flow: str) -> bool:
        return self.flows is None or flow in self.flows

    def is_approver_of(self, user: str) -> bool:
        """Return whether the token names another user as one whose tool calls it may approve."""
        tenants = tuple(each[:-1] for each in self.approves if each == "*" or each.endswith("/*"))
        return user != self.only_user and (user in self.approves or user.startswith(tenants))


@dataclass(frozen=True, slots=True)
class ApprovalPolicy:
    """The operator's choice of whether tool calls wait for approval, and of who may give it."""

    waits: bool = False
    allows_own: bool = False

    def permits(self, caller: Caller, user: str) -> bool:
        """Return whether the caller may approve a tool call in this user's run."""
        is_own = self.allows_own and caller.may_see(user)
        return self.waits and (is_own or caller.is_approver_of(user))


class Tokens:
    """The tokens of CTXFLOW_TOKEN and of a file, which has a line for each.

    A line is `TOKEN [USER] [flows=A,B] [approves=USER,USER]`.
    """

    def __init__(self, file: str | None) -> None:
        self._file = file
        self._state = self._file_state()
        self._callers, listed = self._read()
        if file and not listed:
            raise ctxflow.InputError(f"{file} has no token; write one on each line")
        self._are_required = bool(self._callers)

    def __bool__(self) -> bool:
        return self._are_required

    def refresh(self) -> None:
        """Read the file again if it has changed. An empty one revokes all of its tokens."""
        if (state := self._file_state()) != self._state:
            self._state = state
            try:
                self._callers, listed = self._read()
                log.warning("%s", f"reloaded {self._file}, which has {listed} tokens")
            except ctxflow.InputError as error:
                log.error("%s", f"the tokens stay as they were: {error}")

    @property
    def has_approver(self) -> bool:
        return any(each.approves for each in self._callers.values())

    def tenant_of(self, user: str) -> str | None:
        """Return the tenant that a user belongs to, or the innermost of several."""
        tenants = (c.tenant for c in self._callers.values() if c.tenant and c.may_see(user))
        return max(tenants, key=len, default=None)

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

    def _file_state(self) -> object:
        return file_states([Path(self._file)] if self._file else [])

    def _read(self) -> tuple[dict[str, Caller], int]:
        """Return the callers by their tokens' digests, and the number of tokens in the file."""
        callers: dict[str, Caller] = {}
        if token := os.environ.get("CTXFLOW_TOKEN", "").strip():
            _add(callers, "CTXFLOW_TOKEN", token)
        lines = map(str.strip, ctxflow.read_text(self._file).split("\n") if self._file else ())
        listed = [(n, line) for n, line in enumerate(lines, 1) if line[:1] not in ("", "#")]
        for number, line in listed:
            head, *rest = _OPTION.split(line)
            options = dict(zip(rest[::2], rest[1::2], strict=True))
            _add(callers, f"the token at {self._file}:{number}", *head.split(None, 1), **options)
        return callers, len(listed)


def _add(
    callers: dict[str, Caller],
    source: str,
    token: str,
    user: str | None = None,
    flows: str | None = None,
    approves: str | None = None,
) -> None:
    if len(token) < _MIN_TOKEN_LENGTH or not re.fullmatch("[!-~]+", token):
        raise ctxflow.InputError(
            f"{source} must be at least {_MIN_TOKEN_LENGTH} ASCII characters, with no space; "
            "`openssl rand -hex 24` makes one"
        )
    tenant = user[:-2] if user and re.fullmatch(r".+/\*", user) else None
    if user and not tenant and re.search(r"\*|\b(flow|approve)s?\s*[=:]", user):
        fix = "did you mean `acme/*`, `flows=` or `approves=`?"
        log.warning("%s", f"{source} is for one user, `{user}`; {fix}")
    if approves is not None and (tenant or not user):
        # A token that can act for several users could approve a run that it has started itself.
        raise ctxflow.InputError(
            f"{source} approves, so it must name one user: TOKEN ann approves=*"
        )
    usable = None if flows is None else _names(flows)
    approved = _names(approves) if approves else frozenset()
    caller = Caller(None if tenant else user, tenant, usable, approved, _digest(token)[:8])
    if callers.setdefault(_digest(token), caller) != caller:
        raise ctxflow.InputError(f"{source} is given twice; give each user their own token")


def _names(listed: str) -> frozenset[str]:
    return frozenset(map(str.strip, re.split("[,，]", listed)))


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False
