"""What a producer can ask of the run that called it."""

import logging
import os
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from ctxflow.errors import ProducerError

Complete = Callable[[str, str | None, str], Awaitable[str]]


async def _no_model(_prompt: str, _system: str | None, _model: str) -> str:
    raise ProducerError("this run context belongs to no run, so it has no models")


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """Annotate a producer's parameter with this class to be given one."""

    run_id: str = ""
    user: str = "local"
    session: str | None = None
    agent: str = ""
    _complete: Complete = field(default=_no_model, repr=False)

    async def complete(
        self, prompt: str, *, system: str | None = None, model: str = "default"
    ) -> str:
        """Ask one of the flow's models. The call counts in the run's usage."""
        return await self._complete(prompt, system, model)


@dataclass(slots=True)
class Call:
    """The producer call in progress."""

    folder: Path
    warn: Callable[[str], None]
    node: str = ""
    optional: bool = False
    saw_file: Callable[[str, bool], None] | None = None
    """Told of each path that is read (False) or written (True), if the slot is cached."""


current_call: ContextVar[Call | None] = ContextVar("ctxflow_call", default=None)


def warn(message: str) -> None:
    """From a producer, tell the user something, such as what was left out."""
    if call := current_call.get():
        call.warn(message)
    else:
        logging.getLogger("ctxflow").warning("%s", message)


def source_path(path: str | os.PathLike[str]) -> Path:
    """From a producer, find a path that is relative to the flow file.

    A cached value is dropped when that file or folder changes.
    """
    call = current_call.get()
    found = Path(path)
    found = found.expanduser() if found.parts[:1] == ("~",) else found
    found = call.folder / found if call else found.absolute()
    if call and call.saw_file:
        call.saw_file(str(found), False)
    return found
