"""A run's stream of events."""

import asyncio
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING

from ctxflow import events
from ctxflow.data.masking import Masker
from ctxflow.journal.entries import Keyed
from ctxflow.language.spec import OUTPUT
from ctxflow.runtime.debug_log import line_for

if TYPE_CHECKING:
    from ctxflow.journal.writer import Journal

Listener = Callable[[events.Event], None]

_LOGGED = 600
_FLEETING = (events.TextStreamed, events.ReasoningStreamed, events.Downloading)

log = logging.getLogger("ctxflow")
_logged_once: set[str] = set()


class EventStream:
    def __init__(self, listener: Listener | None, masker: Masker) -> None:
        self.history: list[events.Event] = []
        self.closed = False
        self.journal: Journal | None = None
        self.tracer: Listener | None = None
        self._listener = listener
        self._masker = masker
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._began = self._loop.time()
        self._said: set[str] = set()
        self._whole = self
        self.path = ""
        self._is_item = False
        self._where = ""

    def within(self, step_id: str, instance: str, *, is_item: bool) -> "EventStream":
        """The same stream, for the nodes of one round, item or call of a step."""
        inner = copy(self)
        inner.path = self.place(step_id).partition(".")[2] + instance
        inner._is_item = is_item
        # What holds for every item is then said only once.
        inner._where = self._where if is_item else f"in `{inner.path}`, "
        return inner

    def place(self, node_id: str) -> str:
        """The node's id in the whole run."""
        kind, _, name = node_id.partition(".")
        if not self.path:
            return node_id
        return f"{kind}.{self.path}" if self._is_item or not name else f"{kind}.{self.path}/{name}"

    def now(self) -> float:
        return (self._loop.time() - self._began) * 1000

    def note(self, event: events.Event, key: str = "") -> None:
        """For the journal alone. `key` is a digest of what the event answers."""
        whole = self._whole
        if whole.journal and whole.journal.is_open:
            if key:
                whole.journal.add(Keyed(event.at_ms, key))
            whole.journal.add(event)

    @property
    def is_recorded(self) -> bool:
        return self._whole.journal is not None

    def crosses_sessions(self) -> None:
        if journal := self._whole.journal:
            journal.crosses = True

    async def recorded(self) -> None:
        """Wait until no call that has finished, and no tool that has begun, can be forgotten."""
        if journal := self._whole.journal:
            await journal.caught_up()
            if journal.fault:
                self._whole.notice(f"the run is not being recorded: {journal.fault}")

    def emit(self, event: events.Event, key: str = "") -> None:
        if self._whole is not self:
            node = getattr(event, "node", None)
            if node != OUTPUT:
                self._whole.emit(replace(event, node=self.place(node)) if node else event, key)  # type: ignore[call-arg]
            return
        if self.closed:
            return
        if type(event) not in _FLEETING:
            self.history.append(event)
            if self.journal:
                self.note(event, key)
        if self.tracer:
            self.tracer(event)
        if log.isEnabledFor(logging.DEBUG) and (line := line_for(event)):
            line = self._masker.error(line)  # Before it is cut, or half a key could get through.
            log.debug("%s", line if len(line) <= _LOGGED else f"{line[:_LOGGED]} […]")
        if self._listener:
            try:
                self._listener(event)
            except (Exception, SystemExit):
                self._listener = None
                log.exception("the run's `on_event` raised, and will not be called again")

    def notice(self, message: str, *, once: bool = False) -> None:
        """Tell the user something on one line, which the run does not repeat.

        With `once` it is about the set-up and not about a node. Each run still has the notice, but
        only the first in this process logs it.
        """
        line = " ".join(self._masker.error(message).split())
        self._on_loop(lambda: self._notice(line if once else self._where + line, once))

    def downloading(self, name: str, done_bytes: int, total_bytes: int) -> None:
        self._on_loop(
            lambda: self.emit(events.Downloading(self.now(), name, done_bytes, total_bytes))
        )

    def _notice(self, line: str, once: bool) -> None:
        if line not in self._said:
            self._said.add(line)
            self.emit(events.Notice(self.now(), line))
            if line not in _logged_once:
                log.warning("%s", line)
            if once:
                _logged_once.add(line)

    def _on_loop(self, action: Callable[[], None]) -> None:
        if threading.get_ident() == self._thread:
            action()
        else:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(action)
