"""Bare asyncio: a task for each node."""

import asyncio

from graphs import Graph, Node, Runner, work


def build(graph: Graph) -> Runner:
    async def run() -> int:
        tasks: dict[str, asyncio.Task[int]] = {}

        async def perform(node: Node) -> int:
            return await work(node.seconds, [await tasks[each] for each in node.parents])

        for node in graph:
            tasks[node.name] = asyncio.create_task(perform(node))
        return await tasks[graph[-1].name]

    return run
