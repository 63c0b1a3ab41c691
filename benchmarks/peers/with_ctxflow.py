"""ctxflow: a YAML flow whose slots are async producers, each naming its predecessors' values."""

import os
from pathlib import Path

import measuring
from graphs import Graph, Runner, work

import ctxflow


@ctxflow.producer
async def node(values: list, seconds: float = 0.0) -> int:
    return await work(seconds, values)


def flow_text(graph: Graph, output: str) -> str:
    lines = ["slots:"]
    for each in graph:
        values = ", ".join(f'"{{{{ slots.{parent} }}}}"' for parent in each.parents)
        seconds = f", seconds: {each.seconds}" if each.seconds else ""
        lines.append(f"  {each.name}: {{use: node, with: {{values: [{values}]{seconds}}}}}")
    return "\n".join([*lines, f'output: "{{{{ slots.{output} }}}}"'])


def load(text: str) -> ctxflow.Flow:
    return measuring.load(Path(os.environ["CTXFLOW_HOME"]), text)


def build(graph: Graph, record: bool = False) -> Runner:
    flow = load(flow_text(graph, graph[-1].name))

    async def run() -> int:
        result = await flow.arun(record=record)
        assert result.recorded == record
        return result.output

    return run
