"""The runs and instances that this process has open."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import AsyncIterator
from typing import Any

import ctxflow
from ctxflow import events
from ctxflow_cli.service.access import Caller
from ctxflow_cli.service.errors import overloaded
from ctxflow_cli.service.metrics import Metrics

IDLE_SECONDS = 600
_KEPT_ENDED = 200
_QUIET_SECONDS = 15


class LiveRun:
    handle: "ctxflow.RunHandle"

    def __init__(self, flow: str, user: str, session: str | None, is_instance: bool) -> None:
        self.flow = flow
        self.user = user
        self.session = session
        self.is_instance = is_instance
        self.used_at = time.monotonic()
        self.result: ctxflow.Result | None = None
        self._events: list[events.Event] = []
        self._changed = asyncio.Event()

    def add(self, event: events.Event) -> None:
        self._events.append(event)
        if isinstance(event, events.RunFinished):
            self.result = event.result
        self._changed.set()

    async def follow(self, start: int = 0) -> AsyncIterator[tuple[int, events.Event] | None]:
        """Its events with their numbers, to the last. None comes when it has long been quiet."""
        while start < len(self._events) or self.result is None:
            if start < len(self._events):
                yield start, self._events[start]
                start += 1
                continue
            self._changed.clear()
            try:
                await asyncio.wait_for(self._changed.wait(), _QUIET_SECONDS)
            except TimeoutError:
                yield None

    def state(self) -> dict[str, Any]:
        about = {"run_id": self.handle.run_id, "flow": self.flow, "user": self.user}
        if self.result is None:
            return about | {"status": "running", "waiting_for": self.handle.waiting_for}
        return about | self.result.to_dict() | {"waiting_for": []}


class RunRegistry:
    def __init__(self, most: int, metrics: Metrics, options: dict[str, Any]) -> None:
        """`options` are given to every run."""
        self._most = most
        self._metrics = metrics
        self._options = options
        self._open: dict[str, LiveRun] = {}
        self._ended: OrderedDict[str, LiveRun] = OrderedDict()
        self._starting = 0
        metrics.active.set_function(lambda: len(self._open))

    def check_room(self, only: str | None) -> None:
        """A token that is limited to one user may take a quarter of it."""
        if len(self._open) + self._starting >= self._most:
            raise overloaded("runs and instances open")
        if only and sum(each.user == only for each in self._open.values()) >= self._most / 4:
            raise overloaded("of this user's runs and instances open")

    async def start(self, flow: "ctxflow.Flow", inputs: dict[str, Any], **options: Any) -> LiveRun:
        active = LiveRun(flow.name, options["user"], options["session"], "outside_steps" in options)

        def listen(event: events.Event) -> None:
            active.add(event)
            self._metrics.take(flow.name, event)
            if isinstance(event, events.RunFinished):
                self._retire(event.result.run_id)

        self._starting += 1
        try:
            active.handle = await flow.astart(inputs, on_event=listen, **self._options, **options)
        finally:
            self._starting -= 1
        self._open[active.handle.run_id] = active
        if active.result:
            self._retire(active.handle.run_id)
        return active

    def _retire(self, run_id: str) -> None:
        if active := self._open.pop(run_id, None):
            self._ended[run_id] = active
            if len(self._ended) > _KEPT_ENDED:
                self._ended.popitem(last=False)

    def find(self, run_id: str, caller: Caller) -> LiveRun | None:
        active = self._open.get(run_id) or self._ended.get(run_id)
        if active is None or not caller.may_see(active.user):
            return None
        active.used_at = time.monotonic()
        return active

    def forget(self, user: str) -> None:
        """Ended runs may quote what has been deleted, whichever session they were in."""
        for run_id in [key for key, each in self._ended.items() if each.user == user]:
            del self._ended[run_id]

    def open_for(self, user: str | None, session: str | None) -> list[LiveRun]:
        """None stands for all."""
        found = self._open.values()
        return [a for a in found if user in (None, a.user) and session in (None, a.session)]

    async def cancel(self, user: str | None = None, session: str | None = None) -> None:
        await _end(self.open_for(user, session))

    async def close_idle(self) -> None:
        since = time.monotonic() - IDLE_SECONDS
        await _end([a for a in self._open.values() if a.is_instance and a.used_at < since])
        for run_id in [key for key, each in self._ended.items() if each.used_at < since]:
            del self._ended[run_id]

    @property
    def are_running(self) -> bool:
        """Instances do not count: when the service stops, nobody can reach them."""
        return bool(self._starting) or not all(each.is_instance for each in self._open.values())


async def _end(actives: list[LiveRun]) -> None:
    for active in actives:
        active.handle.cancel()
    await asyncio.gather(*(active.handle.result() for active in actives), return_exceptions=True)
