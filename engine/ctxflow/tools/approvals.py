"""Asks the user before a tool writes or runs something."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial

from ctxflow.concurrency.threads import engine_threads
from ctxflow.errors import InputError, ToolError
from ctxflow.errors.diagnostics import suggest
from ctxflow.plugins.tool import GRANTS

_DECLINED = "refused: the user did not approve it"


@dataclass(frozen=True, slots=True)
class Approval:
    """A request for the user's approval."""

    needs: str
    """The permission that is needed: `write` or `run`."""
    node: str
    tool: str
    """The tool's name, or `mcp:NAME` for the start of a server."""
    call_id: str | None
    detail: str
    """A diff, a command, or the call's arguments."""


Approve = Callable[[Approval], bool | Awaitable[bool]]
Decide = Callable[[Approval, str, bool], bool | None]
"""Finds a decision that was made while the run waited. See `Questions.decision`."""


class NotGranted(ToolError):
    """The permission was not granted in advance, and there is nobody to ask."""


def check_grants(allow: str | Iterable[str]) -> frozenset[str]:
    grants = frozenset([allow] if isinstance(allow, str) else allow)
    if unknown := grants.difference(GRANTS):
        grant = next(iter(unknown))
        raise InputError(f"`{grant}` cannot be allowed; {suggest(str(grant), GRANTS)}")
    return grants


class Approvals:
    """One run's approvals. The user is asked one question at a time."""

    def __init__(
        self,
        grants: Collection[str],
        configured: Callable[[], Collection[str]],
        ask: Approve | None,
        asking: asyncio.Lock,
        decide: Decide | None,
    ) -> None:
        """`decide` is given only if approvals may wait."""
        self._grants = grants
        self._configured = configured
        self._ask = ask
        self._asking = asking
        self._decide = decide

    async def require(
        self, needs: str, describe: Callable[[], Awaitable[Approval]], call: str = ""
    ) -> None:
        """Get approval for the call with this digest, or raise ToolError or Suspended.

        If what `describe` returns has changed by the time the user answers, they are asked again.
        """
        is_granted = needs in self._grants or needs in self._configured()
        if is_granted and not self._decide:  # A person's refusal overrules a later grant.
            return
        async with self._asking:
            approved, wanted = None, await describe()
            while wanted != approved:
                may_wait = not (is_granted or self._ask)
                decision = self._decide(wanted, call, may_wait) if self._decide else None
                if decision is False:
                    raise ToolError(_DECLINED)
                if not (decision or is_granted):
                    await self._ask_user(wanted)
                approved, wanted = wanted, await describe()

    async def _ask_user(self, approval: Approval) -> None:
        if self._ask is None:
            raise NotGranted(
                f"refused: `{approval.tool}` needs approval, and there is no terminal to ask on; "
                f"the user can grant it with --allow {approval.needs}"
            )
        try:
            # Call it on a thread, since a plain function will block. An async one returns an
            # awaitable there, which runs on the loop.
            answer = await engine_threads.run(partial(self._ask, approval))
            answer = await answer if inspect.isawaitable(answer) else answer
        except Exception as error:
            raise ToolError(f"refused: asking the user failed ({error!r})") from None
        if answer is not True:
            raise ToolError(_DECLINED)
