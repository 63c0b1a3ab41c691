"""Haystack: a `Pipeline` of components with `run_async`, with room for all to run at once."""

import asyncio
import os

os.environ["HAYSTACK_TELEMETRY_ENABLED"] = "False"

from graphs import Graph, Node, Runner, work
from haystack import Pipeline, component


@component
class Work:
    def __init__(self, node: Node) -> None:
        self.seconds = node.seconds
        component.set_input_types(self, **dict.fromkeys(node.parents, int))

    @component.output_types(value=int)
    def run(self, **values: int) -> dict[str, int]:
        return {"value": asyncio.run(work(self.seconds, values.values()))}

    @component.output_types(value=int)
    async def run_async(self, **values: int) -> dict[str, int]:
        return {"value": await work(self.seconds, values.values())}


def build(graph: Graph) -> Runner:
    pipeline = Pipeline()
    for node in graph:
        pipeline.add_component(node.name, Work(node))
        for parent in node.parents:
            pipeline.connect(f"{parent}.value", f"{node.name}.{parent}")

    async def run() -> int:
        return (await pipeline.run_async({}, concurrency_limit=len(graph)))[graph[-1].name]["value"]

    return run
