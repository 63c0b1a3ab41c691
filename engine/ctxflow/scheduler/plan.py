"""The scheduler's input, a plan of nodes and edges, and its output, each node's outcome."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Any


@dataclass(frozen=True, slots=True)
class Edge:
    """A node's read of `source`. An optional read is waited for at most `wait` seconds."""

    source: str
    required: bool = True
    wait: float = 0.0


@dataclass(frozen=True, slots=True)
class Node:
    id: str
    reads: tuple[Edge, ...] = ()
    condition: tuple[Edge, ...] | None = None
    """The edges that the node's condition reads, or None if it has no condition."""
    needs: tuple[str, ...] = ()
    lazy: bool = False
    critical: bool = False
    """Whether this node's failure ends the run."""
    signals: frozenset[str] = frozenset()
    """The signals that the node waits for before anything else. `Scheduler.signal` sends them."""

    @property
    def edges(self) -> tuple[Edge, ...]:
        return (*(self.condition or ()), *self.reads)


class Plan:
    """Nodes in topological order. The run is over when the last of them, the goal, settles."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = tuple(nodes)
        self.rank = {node.id: rank for rank, node in enumerate(self.nodes)}
        self.lazy = frozenset(node.id for node in self.nodes if node.lazy)
        self.simple_sources = {
            node.id: sources
            for node in self.nodes
            if (sources := self._simple_sources(node)) is not None
        }
        """The sources of each node that waits only for required, non-lazy reads: a fast path."""
        self.dependants: dict[str, list[int]] = {node.id: [] for node in self.nodes}
        for rank, node in enumerate(self.nodes):
            for source in {*node.needs, *(edge.source for edge in node.edges)}:
                self.dependants[source].append(rank)

    def _simple_sources(self, node: Node) -> list[str] | None:
        if node.condition is not None or node.needs or node.signals:
            return None
        sources = [edge.source for edge in node.reads if edge.required]
        if len(sources) == len(node.reads) and self.lazy.isdisjoint(sources):
            return sources
        return None


class State(Enum):
    DONE = "done"
    FAILED = "failed"
    SKIPPED = "skipped"
    CANCELLED = "cancelled"
    WAITING = "waiting"
    """It was suspended, or depends on a node that was. A later run of the plan continues it."""


# Looking up an enum member is slow, and these are needed for every node.
DONE, FAILED, WAITING = State.DONE, State.FAILED, State.WAITING


@dataclass(slots=True)
class Outcome:
    """How a node ended. A node that has an outcome is said to have settled."""

    state: State
    value: Any = None
    error: BaseException | None = None
    cause: str | None = None
    """The node whose failure or skipping was passed on to this one."""
