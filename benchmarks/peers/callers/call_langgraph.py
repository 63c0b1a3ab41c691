"""A graph of one model node, whose tokens are streamed with `stream_mode="messages"`."""

import asyncio
import sys
from typing import Any

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from timing import measure

model = ChatOpenAI(model=sys.argv[1], stream_usage=True)


async def call_model(state: MessagesState) -> dict[str, Any]:
    return {"messages": [await model.ainvoke(state["messages"])]}


graph = StateGraph(MessagesState).add_node(call_model).add_edge(START, "call_model").compile()


async def ask() -> list[str]:
    stream = graph.astream({"messages": [("user", "Hello")]}, stream_mode="messages")
    return [chunk.content async for chunk, _ in stream]


asyncio.run(measure(ask))
