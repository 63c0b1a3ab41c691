"""Measures a chat turn, from the user's question to the request to the model.

A turn needs an 80 ms lookup and the history, whose compression takes 1 s. Recall is optional: it
takes 40 ms, or 2 s one time in ten. Hand-tuned asyncio and ctxflow compress between turns.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable

import with_ctxflow
import with_haystack
import with_langgraph
from graphs import Node

import ctxflow

LOOKUP, COMPRESSION, QUICK, SLOW = 0.08, 1.0, 0.04, 2.0
FLOW = """
inputs: {question: {type: string}, recall_seconds: {type: number}}
conversation: {input: question}
slots:
  lookup: {use: slowly, with: {seconds: 0.08, about: "{{ inputs.question }}"}}
  history: {use: compressed, cache: true}
  recalled:
    use: slowly
    with: {seconds: "{{ inputs.recall_seconds }}", about: "{{ inputs.question }}"}
    required: false
steps:
  answer:
    model: echo
    system: "{{ slots.lookup }} {{ slots.history }} {{ slots.recalled }}"
    prompt: "{{ inputs.question }}"
"""

Turn = Callable[[float], Awaitable[tuple[float, bool]]]
"""A function from recall's duration to the turn's delay, and whether recall was left out."""


@ctxflow.producer
async def slowly(seconds: float, about: str) -> str:
    return await asyncio.sleep(seconds, about)


@ctxflow.producer
async def compressed(context: ctxflow.RunContext) -> int:
    return await asyncio.sleep(COMPRESSION, len(context.memory.history()))


async def serial(recall: float) -> tuple[float, bool]:
    began = time.perf_counter()
    for seconds in (LOOKUP, COMPRESSION, recall):
        await asyncio.sleep(seconds)
    return time.perf_counter() - began, False


def waiting_on_all(build: Callable[..., Callable[[], Awaitable[int]]]) -> Turn:
    def graph(recall: float) -> list[Node]:
        parts = [
            Node("lookup", (), LOOKUP),
            Node("history", (), COMPRESSION),
            Node("recall", (), recall),
        ]
        return [*parts, Node("request", tuple(part.name for part in parts))]

    runners = {recall: build(graph(recall)) for recall in (QUICK, SLOW)}

    async def turn(recall: float) -> tuple[float, bool]:
        began = time.perf_counter()
        await runners[recall]()
        return time.perf_counter() - began, False

    return turn


async def hand_tuned(recall: float) -> tuple[float, bool]:
    history = asyncio.create_task(asyncio.sleep(COMPRESSION))
    await asyncio.wait([history])  # The user is reading the last answer.
    began = time.perf_counter()
    recalling = asyncio.create_task(asyncio.sleep(recall))
    await asyncio.gather(asyncio.sleep(LOOKUP), history)
    return time.perf_counter() - began, recalling.cancel()


def on_ctxflow() -> Turn:
    """Build the ctxflow version, with its store and run records on, as they are by default."""
    flow = with_ctxflow.load(FLOW)

    async def turn(recall: float) -> tuple[float, bool]:
        asked = []

        def listen(event: ctxflow.events.Event) -> None:
            if isinstance(event, ctxflow.events.ModelCalled):
                asked.append(time.perf_counter())

        await flow.aprepare(session="s")  # The user is reading the last answer.
        began = time.perf_counter()
        inputs = {"question": f"at {began}", "recall_seconds": recall}
        report = (await flow.arun(inputs, session="s", on_event=listen)).to_dict()
        return asked[0] - began, report["steps"]["answer"]["slots"]["recalled"] == "late"

    return turn


def sides() -> dict[str, Turn]:
    return {
        "serial code": serial,
        "LangGraph": waiting_on_all(with_langgraph.build),
        "Haystack": waiting_on_all(with_haystack.build),
        "hand-tuned asyncio": hand_tuned,
        "ctxflow": on_ctxflow(),
    }
