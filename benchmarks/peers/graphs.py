"""The graphs that every library runs. A node sleeps, then returns its largest input plus one."""

import asyncio
import math
import random
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

Runner = Callable[[], Awaitable[int]]
"""A function that runs a built graph, and returns the value of its last node."""


class Node(NamedTuple):
    name: str
    parents: tuple[str, ...]
    seconds: float = 0.0


Graph = list[Node]


async def work(seconds: float, values: Iterable[int]) -> int:
    if seconds:
        await asyncio.sleep(seconds)
    return max(values, default=0) + 1


def chain(length: int) -> Graph:
    return [Node(f"n{n}", (f"n{n - 1}",) if n else ()) for n in range(length)]


def fan(width: int) -> Graph:
    nodes = [Node(f"n{n}", ()) for n in range(width)]
    return [*nodes, Node("join", tuple(node.name for node in nodes))]


def layers(seed: int) -> Graph:
    chance, nodes, above = random.Random(seed), list[Node](), list[str]()
    for layer in range(5):
        names = [f"n{layer}_{n}" for n in range(6)]
        for name in names:
            parents = chance.sample(above, chance.randint(1, 2)) if above else ()
            nodes.append(Node(name, tuple(parents), chance.lognormvariate(math.log(0.05), 0.9)))
        above = names
    read = {parent for node in nodes for parent in node.parents}
    return [*nodes, Node("join", tuple(node.name for node in nodes if node.name not in read))]


def longest(graph: Graph, weight: Callable[[Node], float]) -> float:
    ends: dict[str, float] = {}
    for node in graph:
        ends[node.name] = weight(node) + max((ends[each] for each in node.parents), default=0)
    return ends[graph[-1].name]
