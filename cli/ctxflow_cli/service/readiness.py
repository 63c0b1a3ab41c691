"""Checks whether the store answers, for `/readyz`."""

import asyncio
import logging

import ctxflow
from ctxflow_cli.service.access import ANONYMOUS

log = logging.getLogger("ctxflow")

_SECONDS = 3.0


class Readiness:
    """Runs one check at a time, so that checks of a frozen store cannot use up the threads."""

    def __init__(self) -> None:
        self._check: asyncio.Task[bool] | None = None

    async def is_ready(self) -> bool:
        if self._check is None or self._check.done():
            self._check = asyncio.create_task(asyncio.to_thread(_can_read))
        done, _ = await asyncio.wait([self._check], timeout=_SECONDS)
        return any(check.result() for check in done)


def _can_read() -> bool:
    try:
        ctxflow.UserContext(ANONYMOUS).show()  # This is cheap: runs save nothing for this user.
    except ctxflow.StoreError as error:
        log.warning("not ready: %s", error)
        return False
    return True
