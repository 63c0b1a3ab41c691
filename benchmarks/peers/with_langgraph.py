"""LangGraph: a `StateGraph` of async nodes, compiled once. A list of sources makes a join."""

import operator
import os
import uuid
from itertools import pairwise
from typing import Annotated, Any, TypedDict

from graphs import Graph, Node, Runner, work
from langgraph.graph import END, START, StateGraph

os.environ["LANGSMITH_TRACING"] = os.environ["LANGCHAIN_TRACING_V2"] = "false"


def build(graph: Graph, checkpointer: Any = None, **options: Any) -> Runner:
    """Build the graph. A chain passes one value on; parallel nodes need a key with a reducer."""
    is_chain = all(node.parents == (above.name,) for above, node in pairwise(graph))
    builder = StateGraph(_Latest if is_chain else _Merged)
    for node in graph:
        builder.add_node(node.name, _function(node))
        sources = list(node.parents) if len(node.parents) > 1 else next(iter(node.parents), START)
        builder.add_edge(sources, node.name)
    compiled = builder.add_edge(graph[-1].name, END).compile(checkpointer=checkpointer)

    async def run() -> int:
        config: Any = {"recursion_limit": len(graph) + 1}
        config |= {"configurable": {"thread_id": uuid.uuid4().hex}} if checkpointer else {}
        return (await compiled.ainvoke({"values": {}}, config, **options))["values"][graph[-1].name]

    return run


class _Latest(TypedDict):
    values: dict[str, int]


class _Merged(TypedDict):
    values: Annotated[dict[str, int], operator.or_]


def _function(node: Node) -> Any:
    async def perform(state) -> dict[str, Any]:
        given = [state["values"][each] for each in node.parents]
        return {"values": {node.name: await work(node.seconds, given)}}

    return perform
