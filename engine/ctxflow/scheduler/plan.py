"""What the scheduler is given, and what it gives back."""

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
    """What the node's condition reads; None if it has no condition."""
    needs: tuple[str, ...] = ()
    lazy: bool = False
    vital: bool = False
    """Its failure ends the run."""
    signals: frozenset[str] = frozenset()
    """Before anything else it waits for these, which come through `Scheduler.signal`."""

    @property
    def edges(self) -> tuple[Edge, ...]:
        return (*(self.condition or ()), *self.reads)


class Plan:
    """Nodes in topological order. The run is over when the last of them, the goal, settles."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = tuple(nodes)
        self.rank = {node.id: rank for rank, node in enumerate(self.nodes)}
        self.lazy = frozenset(node.id for node in self.nodes if node.lazy)
        self.plain = {
            node.id: sources for node in self.nodes if (sources := self._plain(node)) is not None
        }
        """The sources of each node that waits for nothing but required reads which start anyway."""
        self.dependants: dict[str, list[int]] = {node.id: [] for node in self.nodes}
        for rank, node in enumerate(self.nodes):
            for source in {*node.needs, *(edge.source for edge in node.edges)}:
                self.dependants[source].append(rank)

    def _plain(self, node: Node) -> list[str] | None:
        if node.condition is not None or node.needs or node.signals:
            return None
        sources = [edge.source for edge in node.reads if edge.required]
        return (
            sources if len(sources) == len(node.reads) and self.lazy.isdisjoint(sources) else None
        )


class State(Enum):
    DONE = "done"
    FAILED = "failed"
    SKIPPED = "skipped"
    CANCELLED = "cancelled"


DONE, FAILED = State.DONE, State.FAILED  # Looking a member up is slow, and is done for every node.


@dataclass(slots=True)
class Outcome:
    state: State
    value: Any = None
    error: BaseException | None = None
    cause: str | None = None
    """The node whose failure or skipping was passed on to this one."""
