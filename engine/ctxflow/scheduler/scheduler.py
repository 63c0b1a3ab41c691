"""The scheduler.

Each node that has yet to start is a generator, `_approach`, which yields None while it must
wait, yields its outcome if it is never to start, and ends when it is ready.

Whenever something settles, the affected generators are resumed in topological order, with no
turn of the event loop between them. So whatever can settle at once, such as a cached value,
has settled before anything downstream looks at it.
"""

import asyncio
import contextvars
import heapq
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Protocol

from ctxflow.scheduler.plan import FAILED, Edge, Node, Outcome, Plan, State

Job = Callable[[], Awaitable[Outcome]]

_Approach = Generator[Outcome | None, None, None]

HALTED = "(halted)"
_READY = Outcome(State.DONE)


class Work(Protocol):
    """What the nodes do. An exception from `admits`, `start` or a job fails that node."""

    def admits(self, node: Node) -> bool:
        """Decide the node's condition."""

    def start(self, node: Node) -> Outcome | Job:
        """Give the outcome if it takes no waiting, else the job that will."""

    def settled(self, node: Node, outcome: Outcome) -> None: ...


class Scheduler:
    def __init__(
        self, plan: Plan, work: Work, within: "tuple[Scheduler, str] | None" = None
    ) -> None:
        """`within` is the scheduler and node on whose behalf this plan runs, and with which it
        halts and closes."""
        self.outcomes: dict[str, Outcome] = {}
        self.fatal: str | None = None
        """The node whose failure ended the run, or HALTED."""
        self._within = within
        self._inner: dict[Scheduler, None] = {}
        self._signals: set[str] = set()
        self._plan = plan
        self._work = work
        self._loop = asyncio.get_running_loop()
        self._waiting: dict[int, _Approach] = {}
        self._woken: list[int] = []
        self._is_advancing = False
        self._running: dict[str, asyncio.Task[None]] = {}
        self._shielded: Counter[str] = Counter()
        self._context = contextvars.copy_context()
        self._failed: set[str] = set()
        self._demanded: set[str] = set()
        self._over = asyncio.Event()

    def join(self) -> bool:
        """Take this plan's place within the other. False if that has halted."""
        if self._within:
            self._within[0]._inner[self] = None
            if self._within[0].fatal:
                self.halt()
        return not self.fatal

    def start(self) -> None:
        for rank, node in enumerate(self._plan.nodes):
            if not node.lazy and node.id not in self.outcomes:
                self._enter(rank)
        self._advance()

    async def finish(self) -> None:
        """Return when the goal has settled or the run has failed. Every node is then settled."""
        try:
            await self._over.wait()
        finally:
            self.close()

    def signal(self, names: Iterable[str]) -> None:
        self._signals.update(names)
        for rank in self._waiting:
            heapq.heappush(self._woken, rank)
        self._advance()

    def halt(self, cause: str = HALTED, *, at_once: bool = False) -> None:
        """Start nothing more. Shielded stretches finish, unless `at_once`."""
        self.fatal = self.fatal or cause
        self._stop(spare=() if at_once else self._shielded)
        for inner in self._inner:
            inner.halt(at_once=at_once)
        if not self._running:
            self._over.set()

    def settle(self, node_id: str, outcome: Outcome) -> None:
        """Settle a node from outside, in place of whatever it was doing."""
        if node_id in self.outcomes or self.fatal:
            return
        rank = self._plan.rank[node_id]
        self._demanded.add(node_id)
        if rank in self._waiting:
            self._waiting.pop(rank).close()
        if node_id in self._running:
            self._running.pop(node_id).cancel()
        self._settle(self._plan.nodes[rank], outcome)
        self._advance()

    @contextmanager
    def shield(self, node_id: str, *, ends_job: bool) -> Iterator[None]:
        """Let this stretch of a job finish even if the run fails meanwhile.

        The job then gets no further, unless the stretch succeeds and `ends_job`.
        """
        if self.fatal and self._running.get(node_id) is asyncio.current_task():
            raise asyncio.CancelledError
        self._shielded[node_id] += 1
        may_finish = False
        outer = self._within and self._within[0].shield(self._within[1], ends_job=False)
        try:
            with outer or nullcontext():
                yield
            may_finish = ends_job
        finally:
            self._shielded[node_id] -= 1
            if not self._shielded[node_id]:
                del self._shielded[node_id]
                if self.fatal and not may_finish and node_id in self._running:
                    self._running[node_id].cancel()

    def _enter(self, rank: int) -> None:
        node = self._plan.nodes[rank]
        sources = self._plan.plain.get(node.id)
        self._waiting[rank] = self._approach(node) if sources is None else self._require(sources)
        heapq.heappush(self._woken, rank)

    def _advance(self) -> None:
        if self._is_advancing:  # A listener has settled a node. The loop below will see to it.
            return
        self._is_advancing = True
        try:
            # Else the next job would inherit the context variables of the one that has just ended.
            self._context.copy().run(self._resume_woken)
        finally:
            self._is_advancing = False

    def _resume_woken(self) -> None:
        while self._woken:
            rank = heapq.heappop(self._woken)
            if rank not in self._waiting:
                continue
            node = self._plan.nodes[rank]
            try:
                outcome = next(self._waiting[rank], _READY)
                if outcome is None:
                    continue
                outcome = self._begin(node) if outcome is _READY else outcome
            except Exception as error:
                outcome = Outcome(State.FAILED, error=error)
            if self._waiting.pop(rank, None) and outcome:
                self._settle(node, outcome)

    def _begin(self, node: Node) -> Outcome | None:
        begun = self._work.start(node)
        if isinstance(begun, Outcome):
            return begun
        self._running[node.id] = self._loop.create_task(self._perform(node, begun), name=node.id)
        return None

    def _approach(self, node: Node) -> _Approach:
        while not node.signals <= self._signals:
            yield None
        if node.condition is not None:
            yield from self._gather(node, node.condition)
            if not self._work.admits(node):
                yield Outcome(State.SKIPPED)
        for need in node.needs:
            while need not in self.outcomes:
                yield None
        if node.needs and all(self.outcomes[need].state is State.SKIPPED for need in node.needs):
            yield Outcome(State.SKIPPED, cause=node.needs[0])
        # What the condition has waited for has had its time.
        reads = [edge for edge in node.reads if edge not in (node.condition or ())]
        yield from self._gather(node, reads)

    def _gather(self, node: Node, edges: Sequence[Edge]) -> _Approach:
        lazy = self._plan.lazy
        required = [edge.source for edge in edges if edge.required]
        yield from self._require([each for each in required if each not in lazy])
        if wanted := [edge.source for edge in edges if edge.source in lazy]:
            for source in set(wanted) - self._demanded:
                self._demanded.add(source)
                self._enter(self._plan.rank[source])
            heapq.heappush(self._woken, self._plan.rank[node.id])
            yield None
            yield from self._require(required)
        since = self._loop.time()
        for edge in edges:
            if edge.wait and edge.source not in self.outcomes:
                yield from self._linger(node, edge.source, since + edge.wait)

    def _require(self, sources: Sequence[str]) -> _Approach:
        outcomes, failed = self.outcomes, self._failed
        for source in sources:
            while source not in outcomes and (not failed or failed.isdisjoint(sources)):
                yield None
        if failed and not failed.isdisjoint(sources):
            yield Outcome(State.FAILED, cause=next(each for each in sources if each in failed))

    def _linger(self, node: Node, source: str, deadline: float) -> Iterator[None]:
        expired = deadline <= self._loop.time()

        def expire() -> None:
            nonlocal expired
            expired = True
            heapq.heappush(self._woken, self._plan.rank[node.id])
            self._advance()

        timer = None if math.isinf(deadline) else self._loop.call_at(deadline, expire)
        try:
            while not expired and source not in self.outcomes:
                yield
        finally:
            if timer:
                timer.cancel()

    async def _perform(self, node: Node, job: Job) -> None:
        try:
            outcome = await job()
        except asyncio.CancelledError as error:
            outcome = Outcome(State.CANCELLED if self.fatal else State.FAILED, error=error)
        except Exception as error:
            outcome = Outcome(State.FAILED, error=error)
        if self._running.pop(node.id, None):
            self._settle(node, outcome)
            self._advance()

    def _settle(self, node: Node, outcome: Outcome) -> None:
        self.outcomes[node.id] = outcome
        self._work.settled(node, outcome)
        if outcome.state is FAILED:
            self._failed.add(node.id)
            if node.vital:
                self.halt(node.id)
        if node is self._plan.nodes[-1] or (self.fatal and not self._running):
            self._stop()
            self._over.set()
        for rank in self._plan.dependants[node.id]:
            heapq.heappush(self._woken, rank)

    def _stop(self, spare: Iterable[str] = ()) -> None:
        """Start nothing more, and cancel jobs without waiting for them to wind down."""
        while self._waiting:
            self._waiting.popitem()[1].close()
        for node_id in self._running.keys() - spare:
            self._running.pop(node_id).cancel()

    def close(self) -> None:
        """Settle every node that has not settled."""
        self._stop()
        self._over.set()
        for inner in list(self._inner):
            inner.close()
        if self._within:
            self._within[0]._inner.pop(self, None)
        for node in self._plan.nodes:
            if node.id not in self.outcomes:
                unasked = node.lazy and node.id not in self._demanded
                outcome = Outcome(State.SKIPPED if unasked else State.CANCELLED)
                self.outcomes[node.id] = outcome
                self._work.settled(node, outcome)
