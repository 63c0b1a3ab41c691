"""A pipeline of one chat generator, whose tokens go to a `streaming_callback`."""

import asyncio
import sys

from haystack import Pipeline
from haystack.components.generators.chat import OpenAIChatGenerator
from haystack.dataclasses import ChatMessage, StreamingChunk
from timing import measure

pipeline = Pipeline()
pipeline.add_component("llm", OpenAIChatGenerator(model=sys.argv[1]))


async def ask() -> list[str]:
    pieces = []

    async def on_chunk(chunk: StreamingChunk) -> None:
        pieces.append(chunk.content)

    given = {"messages": [ChatMessage.from_user("Hello")], "streaming_callback": on_chunk}
    await pipeline.run_async({"llm": given})
    return pieces


asyncio.run(measure(ask))
