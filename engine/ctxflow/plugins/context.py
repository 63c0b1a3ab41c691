"""What a plugin can ask of the run that called it."""

import logging
import os
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from ctxflow.errors import ProducerError
from ctxflow.masking import without_credentials
from ctxflow.plugins.confinement import Confinement
from ctxflow.plugins.workspace import confined

if TYPE_CHECKING:
    from ctxflow.cache.store import Owner
    from ctxflow.context.memory import Memory


@dataclass(frozen=True, slots=True)
class Question:
    prompt: str
    system: str | None
    model: str
    max_output_tokens: int | None
    schema: Mapping[str, Any] | None = None


def _no_run(*_arguments: object) -> NoReturn:
    raise ProducerError("this run context belongs to no slot or step, so it cannot do that")


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """Annotate a plugin's parameter with this class to be given one."""

    run_id: str = ""
    user: str = "local"
    session: str | None = None
    agent: str = ""
    client: str | None = None
    workspace: Path = field(default_factory=Path.cwd)
    _complete: Callable[[Question], Awaitable[str]] = field(default=_no_run, repr=False)
    _count_tokens: Callable[[str], int] = field(default=_no_run, repr=False)
    _memory: Callable[[], "Memory"] = field(default=_no_run, repr=False)
    _read_resource: Callable[[str, str], Awaitable[Any]] = field(default=_no_run, repr=False)
    _hidden: Callable[[], Collection[str]] = field(default=tuple, repr=False)

    @property
    def memory(self) -> "Memory":
        """The user's stored context, as far as this run may see it."""
        return self._memory()

    async def complete(
        self,
        prompt: str,
        *,
        system: str | None = None,
        model: str = "default",
        max_output_tokens: int | None = None,
    ) -> str:
        """Ask one of the flow's models. The call counts in the run's usage."""
        return await self._complete(Question(prompt, system, model, max_output_tokens))

    def count_tokens(self, text: str) -> int:
        """As the model of the first step that reads the slot would. The first call can block."""
        return self._count_tokens(text)

    def in_workspace(self, path: str | os.PathLike[str]) -> Path:
        """The real path of a file in the workspace. Raises ToolError if it leads out."""
        return confined(self.workspace, path)

    def environment(self) -> dict[str, str]:
        """For a subprocess: this one's, less keys, tokens, passwords and the flow's secrets."""
        return without_credentials(os.environ, self._hidden())

    async def read_resource(self, server: str, uri: str) -> Any:
        """The text of a resource of one of the flow's MCP servers."""
        return await self._read_resource(server, uri)


@dataclass(slots=True)
class Call:
    """The call of a plugin that is in progress."""

    folder: Path
    warn: Callable[[str], None]
    node: str = ""
    optional: bool = False
    saw_file: Callable[[str, bool], None] | None = None
    """Told of each path that is read (False) or written (True), if the slot is cached."""
    tell: Callable[[str], None] | None = None
    """Unlike a warning, this is not said again when the value comes from the cache."""
    owner: Callable[[], "Owner | None"] | None = None
    confinement: Confinement | None = None


current_call: ContextVar[Call | None] = ContextVar("ctxflow_call", default=None)


def warn(message: str) -> None:
    """From a producer, tell the user something, such as what was left out."""
    if call := current_call.get():
        call.warn(message)
    else:
        logging.getLogger("ctxflow").warning("%s", message)


def tell(message: str) -> None:
    """Say what is taking time."""
    call = current_call.get()
    (call.tell if call and call.tell else warn)(message)


def source_path(path: str | os.PathLike[str]) -> Path:
    """From a producer, find a path that is relative to the flow file.

    A cached value is dropped when that file or folder changes. In a flow that is being served,
    it raises ProducerError for a path that a request may not choose.
    """
    call = current_call.get()
    found = Path(path)
    found = found.expanduser() if found.parts[:1] == ("~",) else found
    found = call.folder / found if call else found.absolute()
    if call and call.confinement:
        call.confinement.check_path(found)
    if call and call.saw_file:
        call.saw_file(str(found), False)
    return found


def source_url(url: str) -> str:
    """From a producer, pass an address through this before using it. In a flow that is being
    served, it raises ProducerError if a request has chosen the host."""
    if (call := current_call.get()) and call.confinement:
        call.confinement.check_url(url)
    return url
