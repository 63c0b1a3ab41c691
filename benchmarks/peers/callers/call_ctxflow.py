"""A flow of one step, with its record kept, as it is by default."""

import asyncio
import sys

from timing import measure

import ctxflow
from ctxflow import events

flow = ctxflow.load(sys.argv[1])


async def ask() -> list[str]:
    pieces = []

    def on_event(event: events.Event) -> None:
        if isinstance(event, events.TextStreamed):
            pieces.append(event.text)

    await flow.arun(on_event=on_event)
    return pieces


asyncio.run(measure(ask))
