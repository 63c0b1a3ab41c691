"""Runs a plan, starting each node as soon as its dependencies allow.

Each node that has yet to start has a generator, `_wait_until_ready`. It yields None while the node
must wait, yields an outcome if the node will never start, and returns when the node is ready.

Whenever something settles, the affected generators are resumed in topological order, with no
turn of the event loop between them. So whatever can settle at once, such as a cached value,
has settled before anything downstream looks at it.

A job that raises `Suspended` settles as WAITING, and so does every node that would wait for it.
"""

import asyncio
import contextvars
import heapq
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Protocol

from ctxflow.errors import Suspended
from ctxflow.scheduler.plan import FAILED, WAITING, Edge, Node, Outcome, Plan, State

Job = Callable[[], Awaitable[Outcome]]

_Waiter = Generator[Outcome | None, None, None]

HALTED = "(halted)"
_READY = Outcome(State.DONE)
_BLOCKED = Outcome(WAITING)


class Work(Protocol):
    """The callbacks that run nodes. An error in `should_run`, `start` or a job fails its node."""

    def should_run(self, node: Node) -> bool:
        """Evaluate the node's condition, and return whether the node should run."""

    def start(self, node: Node) -> Outcome | Job:
        """Return the node's outcome if that needs no waiting, or else a job that computes it."""

    def settled(self, node: Node, outcome: Outcome) -> None: ...


class Scheduler:
    """Runs one plan. A loop's round, an item and a sub-flow each have a child scheduler."""

    def __init__(
        self, plan: Plan, work: Work, within: "tuple[Scheduler, str] | None" = None
    ) -> None:
        """`within` holds the parent scheduler and the id of its node that runs this plan.

        This scheduler halts and closes when the parent does.
        """
        self.outcomes: dict[str, Outcome] = {}
        self.halted_by: str | None = None
        """The node whose failure ended the run, or HALTED."""
        self._parent = within
        self._children: dict[Scheduler, None] = {}
        self._signals: set[str] = set()
        self._plan = plan
        self._work = work
        self._loop = asyncio.get_running_loop()
        self._waiting: dict[int, _Waiter] = {}
        self._woken: list[int] = []
        self._is_advancing = False
        self._running: dict[str, asyncio.Task[None]] = {}
        self._shielded: Counter[str] = Counter()
        self._context = contextvars.copy_context()
        self._failed: set[str] = set()
        self._suspended: set[str] = set()
        self._demanded: set[str] = set()
        self._finished = asyncio.Event()

    def attach_to_parent(self) -> bool:
        """Register with the parent scheduler, if any. Return False if that has halted."""
        if self._parent:
            self._parent[0]._children[self] = None
            if self._parent[0].halted_by:
                self.halt()
        return not self.halted_by

    def start(self) -> None:
        for rank, node in enumerate(self._plan.nodes):
            if not node.lazy and node.id not in self.outcomes:
                self._enqueue(rank)
        self._advance()

    async def finish(self) -> None:
        """Return when the goal has settled or the run has failed. Every node is then settled."""
        try:
            await self._finished.wait()
        finally:
            self.close()

    def signal(self, names: Iterable[str]) -> None:
        self._signals.update(names)
        for rank in self._waiting:
            heapq.heappush(self._woken, rank)
        self._advance()

    def halt(self, cause: str = HALTED, *, at_once: bool = False) -> None:
        """Start no more nodes and cancel the jobs. Shielded blocks finish, unless `at_once`."""
        self.halted_by = self.halted_by or cause
        self._stop(keep=() if at_once else self._shielded)
        for child in self._children:
            child.halt(at_once=at_once)
        if not self._running:
            self._finished.set()

    def settle(self, node_id: str, outcome: Outcome) -> None:
        """Give a node its outcome from outside, cancelling whatever it was doing."""
        if node_id in self.outcomes or self.halted_by:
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
        """Let a block of a job finish even if the run fails in the meantime.

        The job is then cancelled after the block, unless the block succeeds and `ends_job` is true.
        """
        if self.halted_by and self._running.get(node_id) is asyncio.current_task():
            raise asyncio.CancelledError
        self._shielded[node_id] += 1
        may_finish = False
        outer = self._parent[0].shield(self._parent[1], ends_job=False) if self._parent else None
        try:
            with outer or nullcontext():
                yield
            may_finish = ends_job
        finally:
            self._shielded[node_id] -= 1
            if not self._shielded[node_id]:
                del self._shielded[node_id]
                if self.halted_by and not may_finish and node_id in self._running:
                    self._running[node_id].cancel()

    def _enqueue(self, rank: int) -> None:
        node = self._plan.nodes[rank]
        sources = self._plan.simple_sources.get(node.id)
        self._waiting[rank] = (
            self._wait_until_ready(node) if sources is None else self._wait_for_required(sources)
        )
        heapq.heappush(self._woken, rank)

    def _advance(self) -> None:
        if self._is_advancing:
            return  # A callback has settled a node. The call in progress will resume its readers.
        self._is_advancing = True
        try:
            # A fresh context keeps new jobs from inheriting the variables of the one that ended.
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
                if outcome is _BLOCKED:
                    self._waiting[rank].close()
                    self._waiting[rank] = self._wait_for_other_sources(node)
                    outcome = next(self._waiting[rank])
                if outcome is None:
                    continue
                outcome = self._start_node(node) if outcome is _READY else outcome
            except Exception as error:
                outcome = Outcome(State.FAILED, error=error)
            if self._waiting.pop(rank, None) and outcome:
                self._settle(node, outcome)

    def _start_node(self, node: Node) -> Outcome | None:
        started = self._work.start(node)
        if isinstance(started, Outcome):
            return started
        self._running[node.id] = self._loop.create_task(self._run_job(node, started), name=node.id)
        return None

    def _wait_until_ready(self, node: Node) -> _Waiter:
        while not node.signals <= self._signals:
            yield None
        if node.condition is not None:
            yield from self._wait_for_edges(node, node.condition)
            if not self._work.should_run(node):
                yield Outcome(State.SKIPPED)
        for need in node.needs:
            while need not in self.outcomes:
                yield None
        if not self._suspended.isdisjoint(node.needs):
            yield _BLOCKED
        if node.needs and all(self.outcomes[need].state is State.SKIPPED for need in node.needs):
            yield Outcome(State.SKIPPED, cause=node.needs[0])
        # The condition has already waited for its edges, so they do not get a second wait.
        reads = [edge for edge in node.reads if edge not in (node.condition or ())]
        yield from self._wait_for_edges(node, reads)

    def _wait_for_edges(self, node: Node, edges: Sequence[Edge]) -> _Waiter:
        """Wait for the required sources, then start the lazy ones, then wait for the optional."""
        lazy = self._plan.lazy
        required = [edge.source for edge in edges if edge.required]
        yield from self._wait_for_required([each for each in required if each not in lazy])
        if wanted := [edge.source for edge in edges if edge.source in lazy]:
            for source in set(wanted) - self._demanded:
                self._demanded.add(source)
                self._enqueue(self._plan.rank[source])
            heapq.heappush(self._woken, self._plan.rank[node.id])
            yield None
            yield from self._wait_for_required(required)
        since = self._loop.time()
        for edge in edges:
            if edge.wait and edge.source not in self.outcomes:
                yield from self._wait_for_optional(node, edge.source, since + edge.wait)
            if edge.wait and edge.source in self._suspended:
                yield _BLOCKED

    def _wait_for_other_sources(self, node: Node) -> _Waiter:
        """Let the work that a blocked node will need finish, so that it is not done again."""
        lazy = self._plan.lazy
        for source in (*node.needs, *(edge.source for edge in node.edges)):
            while source not in self.outcomes and (source not in lazy or source in self._demanded):
                yield None
        yield Outcome(WAITING)

    def _wait_for_required(self, sources: Sequence[str]) -> _Waiter:
        outcomes, failed = self.outcomes, self._failed
        for source in sources:
            while source not in outcomes and (not failed or failed.isdisjoint(sources)):
                yield None
        if failed and not failed.isdisjoint(sources):
            yield Outcome(State.FAILED, cause=next(each for each in sources if each in failed))
        if self._suspended and not self._suspended.isdisjoint(sources):
            yield _BLOCKED

    def _wait_for_optional(self, node: Node, source: str, deadline: float) -> Iterator[None]:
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

    async def _run_job(self, node: Node, job: Job) -> None:
        try:
            outcome = await job()
        except asyncio.CancelledError as error:
            outcome = Outcome(State.CANCELLED if self.halted_by else State.FAILED, error=error)
        except Suspended:
            outcome = Outcome(WAITING)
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
            if node.critical:
                self.halt(node.id)
        elif outcome.state is WAITING:
            self._suspended.add(node.id)
        if node is self._plan.nodes[-1] or (self.halted_by and not self._running):
            self._stop()
            self._finished.set()
        for rank in self._plan.dependants[node.id]:
            heapq.heappush(self._woken, rank)

    def _stop(self, keep: Iterable[str] = ()) -> None:
        """Start no more nodes, and cancel the jobs not in `keep` without waiting for them."""
        while self._waiting:
            self._waiting.popitem()[1].close()
        for node_id in self._running.keys() - keep:
            self._running.pop(node_id).cancel()

    def close(self) -> None:
        """Settle every node that has not settled."""
        self._stop()
        self._finished.set()
        for child in list(self._children):
            child.close()
        if self._parent:
            self._parent[0]._children.pop(self, None)
        for node in self._plan.nodes:
            if node.id not in self.outcomes:
                is_unread = node.lazy and node.id not in self._demanded
                outcome = Outcome(State.SKIPPED if is_unread else State.CANCELLED)
                self.outcomes[node.id] = outcome
                self._work.settled(node, outcome)
        with suppress(AttributeError):
            del self._work  # It refers back to this scheduler, and no node needs it any more.
