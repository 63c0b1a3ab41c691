"""Tracks the runs and instances that are open in this process, or have recently ended."""

import asyncio
import sys
import time
import weakref
from collections import OrderedDict
from collections.abc import AsyncIterator, Collection, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import ctxflow
from ctxflow import events
from ctxflow_cli.service.access import Caller
from ctxflow_cli.service.errors import overloaded
from ctxflow_cli.service.metrics import Metrics
from ctxflow_cli.service.redaction import redacted_report

IDLE_SECONDS = 600
_ENDED_RUNS = 200
_ENDED_BYTES = 64 * 2**20
_KEEP_ALIVE_SECONDS = 15
_STREAMED = (events.TextStreamed, events.ReasoningStreamed)
_STREAMED_BYTES = 160


class LiveRun:
    """A run or instance of this process, with the events that it has emitted so far."""

    handle: "ctxflow.RunHandle"

    def __init__(self, flow: str, user: str, session: str | None, is_instance: bool) -> None:
        self.flow = flow
        self.user = user
        self.session = session
        self.is_instance = is_instance
        self.is_relayed = False
        self.used_at = time.monotonic()
        self.result: ctxflow.Result | None = None
        self.size = 0
        """An estimate of the bytes in the run's given history and, once it is kept, its events."""
        self._events: list[events.Event] = []
        self._changed = asyncio.Event()

    def add(self, event: events.Event) -> None:
        self._events.append(event)
        if isinstance(event, events.RunFinished):
            self.result = event.result
        self._changed.set()

    @property
    def inputs(self) -> Mapping[str, Any]:
        return next((e.inputs for e in self._events if isinstance(e, events.RunStarted)), {})

    def size_of_events(self) -> int:
        others = [each for each in self._events if not isinstance(each, _STREAMED)]
        return _size_of(others) + _STREAMED_BYTES * (len(self._events) - len(others))

    async def follow(self, start: int = 0) -> AsyncIterator[tuple[int, events.Event] | None]:
        """Yield each event with its number until the run ends, and at times None in a silence."""
        loop, wakes_at = asyncio.get_running_loop(), 0.0
        while start < len(self._events) or self.result is None:
            if start < len(self._events):
                yield start, self._events[start]
                start += 1
                continue
            # A timeout on each wait would cost as much as the rest of a streamed chunk's work.
            if wakes_at < loop.time() + 1:
                wakes_at = loop.call_later(_KEEP_ALIVE_SECONDS, self._changed.set).when()
            self._changed.clear()
            await self._changed.wait()
            if start == len(self._events):
                yield None

    def objection(self, nodes: Collection[str]) -> str | None:
        """Return the `code` of these nodes' last model call, if that failed."""
        ends = (
            e for e in self._events[::-1] if isinstance(e, events.ModelFailed | events.ModelReplied)
        )
        return getattr(next((each for each in ends if each.node in nodes), None), "code", None)

    def state(self) -> dict[str, Any]:
        identity = {"run_id": self.handle.run_id, "flow": self.flow, "user": self.user}
        if self.result is None:
            return identity | {"status": "running", "waiting_for": self.handle.waiting_for}
        return identity | redacted_report(self.result.to_dict()) | {"waiting_for": []}


class RunRegistry:
    def __init__(self, max_runs: int, metrics: Metrics, options: dict[str, Any]) -> None:
        """`options` are given to every run."""
        self._max_runs = max_runs
        self._metrics = metrics
        self._options = options
        self._open: dict[str, LiveRun] = {}
        self._ended: OrderedDict[str, LiveRun] = OrderedDict()
        self._starting = 0
        self.has_new_deadline = asyncio.Event()
        """Set when a run begins to wait for a question that has a time limit."""
        metrics.active_runs.set_function(lambda: len(self._open))

    def check_capacity(self, caller: Caller) -> None:
        """Check that another run may start.

        A token that is limited to one user or tenant may use a quarter of the capacity.
        """
        if len(self._open) + self._starting >= self._max_runs:
            raise overloaded("runs and instances open")
        own = (each for each in self._open.values() if caller.may_see(each.user))
        if (caller.only_user or caller.tenant) and len([*own]) >= self._max_runs / 4:
            whose = "tenant" if caller.tenant else "user"
            raise overloaded(f"of this {whose}'s runs and instances open")

    async def start(self, flow: "ctxflow.Flow", inputs: dict[str, Any], **options: Any) -> LiveRun:
        run = LiveRun(flow.name, options["user"], options["session"], "outside_steps" in options)
        run.is_relayed = "relay" in options
        run.size = sum(sys.getsizeof(each["content"]) for each in options.get("history") or ())

        reference = weakref.ref(run)  # The run's handle holds `listen`.

        def listen(event: events.Event) -> None:
            self._metrics.record_event(flow.name, event)
            if live := reference():
                live.add(event)
                if isinstance(event, events.RunFinished):
                    self._mark_ended(event.result.run_id, live)

        if run.is_instance or run.is_relayed:  # Their callers could not take part after a wait.
            options["approvals_wait"] = False

        self._starting += 1
        try:
            run.handle = await flow.astart(inputs, on_event=listen, **self._options | options)
        finally:
            self._starting -= 1
        self._open[run.handle.run_id], run.session = run, run.handle.session
        self._ended.pop(run.handle.run_id, None)
        if run.result:
            self._mark_ended(run.handle.run_id, run)
        return run

    def _mark_ended(self, run_id: str, run: LiveRun) -> None:
        """Keep an ended run, and drop the oldest ones that no longer fit. The newest stays.

        A relayed run is left to its record: kept runs lengthen the garbage collector's pauses,
        which make up most of the gateway's delay at p95. So is a waiting run, which any process may
        continue.
        """
        if self._open.get(run_id) is not run or run.result is None:
            return  # It is still starting, or its next attempt has already begun.
        del self._open[run_id]
        if run.result.status == "waiting":
            if any(each["expires_at"] for each in run.result.questions):
                self.has_new_deadline.set()
        elif not (run.is_relayed and run.result.recorded):
            self._ended[run_id] = run
            run.size += run.size_of_events()
            size = sum(each.size for each in self._ended.values())
            while len(self._ended) > (1 if size > _ENDED_BYTES else _ENDED_RUNS):
                size -= self._ended.popitem(last=False)[1].size

    def find(self, run_id: str, caller: Caller) -> LiveRun | None:
        run = self._open.get(run_id) or self._ended.get(run_id)
        if run is None or not (caller.may_see(run.user) and caller.may_use(run.flow)):
            return None
        run.used_at = time.monotonic()
        return run

    def forget(self, user: str) -> None:
        """Drop all of a user's ended runs, since a run of any session may quote deleted context."""
        for run_id in [key for key, each in self._ended.items() if each.user == user]:
            del self._ended[run_id]

    def open_for(self, user: str | None, session: str | None) -> list[LiveRun]:
        """Return the open runs of a user and session. None matches any user or any session."""
        found = self._open.values()
        return [run for run in found if user in (None, run.user) and session in (None, run.session)]

    async def cancel(self, user: str | None = None, session: str | None = None) -> None:
        await _cancel_all(self.open_for(user, session))

    async def close_idle(self) -> None:
        since = time.monotonic() - IDLE_SECONDS
        await _cancel_all(
            [run for run in self._open.values() if run.is_instance and run.used_at < since]
        )
        for run_id in [key for key, each in self._ended.items() if each.used_at < since]:
            del self._ended[run_id]

    @property
    def are_running(self) -> bool:
        """Whether any run is open. Instances do not count, as nobody can reach them at shutdown."""
        return bool(self._starting) or not all(each.is_instance for each in self._open.values())


def _size_of(root: object) -> int:
    """Estimate the bytes in nested dataclasses and collections, counting shared objects once."""
    seen, pending = {}, [root]
    while pending:
        if id(value := pending.pop()) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, str | float | int | None):
            continue
        if isinstance(value, list | tuple):
            pending += value
        elif isinstance(value, Mapping):
            pending += value.values()
        elif is_dataclass(value):
            pending += (getattr(value, each.name) for each in fields(value))
    return sum(map(sys.getsizeof, seen.values()))


async def _cancel_all(runs: list[LiveRun]) -> None:
    for run in runs:
        run.handle.cancel()
    await asyncio.gather(*(run.handle.result() for run in runs), return_exceptions=True)
