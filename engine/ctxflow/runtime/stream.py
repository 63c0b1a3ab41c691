"""A run's stream of events."""

import asyncio
import logging
import threading
from collections.abc import Callable
from contextlib import suppress

from ctxflow import events
from ctxflow.masking import Masker

Listener = Callable[[events.Event], None]

log = logging.getLogger("ctxflow")


class EventStream:
    def __init__(self, listener: Listener | None, masker: Masker) -> None:
        self.history: list[events.Event] = []
        self.closed = False
        self._listener = listener
        self._masker = masker
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._began = self._loop.time()
        self._said: set[str] = set()

    def now(self) -> float:
        return (self._loop.time() - self._began) * 1000

    def emit(self, event: events.Event) -> None:
        if self.closed:
            return
        if not isinstance(event, events.TextStreamed | events.Downloading):
            self.history.append(event)
        if self._listener:
            try:
                self._listener(event)
            except (Exception, SystemExit):
                self._listener = None
                log.exception("the run's `on_event` raised, and will not be called again")

    def notice(self, message: str) -> None:
        """Say something once, on one line."""
        self._on_loop(lambda: self._notice(" ".join(self._masker.error(message).split())))

    def downloading(self, name: str, done_bytes: int, total_bytes: int) -> None:
        self._on_loop(
            lambda: self.emit(events.Downloading(self.now(), name, done_bytes, total_bytes))
        )

    def _notice(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            self.emit(events.Notice(self.now(), line))
            log.warning("%s", line)

    def _on_loop(self, action: Callable[[], None]) -> None:
        if threading.get_ident() == self._thread:
            action()
        else:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(action)
