"""Measures how soon a new process sends a model call, and the CPU that its streamed reply costs."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

from model_stub import ModelStub
from processes import CTXFLOW, Verdict, written

MODEL = "gpt-5.4-mini"
CHUNKS = 300
PEERS = ("LangGraph", "Haystack")
FLOW = f"models: {{default: {{model: {MODEL}, transport: %s}}}}\nsteps: {{a: {{prompt: Hello}}}}"


def callers() -> dict[str, list[str]]:
    def caller(name: str, argument: str = MODEL) -> list[str]:
        return [sys.executable, str(Path(__file__).parent / f"callers/call_{name}.py"), argument]

    return {
        "ctxflow": caller("ctxflow", written("auto.yaml", FLOW % "auto")),
        "ctxflow on litellm": caller("ctxflow", written("litellm.yaml", FLOW % "litellm")),
        "LangGraph": caller("langgraph"),
        "Haystack": caller("haystack"),
        "aiohttp": caller("aiohttp"),
    }


def run(command: Sequence[str], stub: ModelStub, replies: int = 0) -> str:
    """Run a caller and return its output. It may cache bytecode, as an installed package does."""
    own = {"HAYSTACK_TELEMETRY_ENABLED": "False", "PYTHONDONTWRITEBYTECODE": ""}
    own |= {"REPLIES": str(replies), "EXPECTED": f"[Hello]{stub.filler}"}
    return subprocess.check_output(command, env=os.environ | stub.environment | own, text=True)


def verdict(what: str, figures: dict[str, float], unit: str, target: float | None) -> Verdict:
    share = figures["ctxflow"] / min(figures[peer] for peer in PEERS)
    sides = ", ".join(f"{side} {figure:.3g} {unit}" for side, figure in figures.items())
    goal = f" (target {target})" if target else ""
    return f"{what}: {sides}; {share:.2f} of the best peer{goal}", target and share <= target


def first_request() -> Iterator[Verdict]:
    commands = {
        side: [CTXFLOW, "run", command[-1]] if side.startswith("ctxflow") else command
        for side, command in callers().items()
    }
    seconds: dict[str, list[float]] = {side: [] for side in commands}
    with ModelStub() as stub:
        for _ in range(8):
            for side, command in commands.items():
                began = time.monotonic()
                run(command, stub)
                seconds[side].append(stub.served.pop().began - began)
    medians = {side: median(own[1:]) for side, own in seconds.items()}
    yield verdict("launch to the first request", medians, "s", 0.7)


def streamed_reply() -> Iterator[Verdict]:
    """Measure a reply's CPU time. Spaced chunks cost a wake-up each, as a real model's do."""
    for gap, replies, how, target in ((0, 20, "at once", 0.5), (0.002, 4, "2 ms apart", None)):
        with ModelStub(chunks=CHUNKS, gap=gap) as stub:
            rounds = [
                {side: float(run(command, stub, replies)) for side, command in callers().items()}
                for _ in range(3)
            ]
        medians = {side: 1000 * median(each[side] for each in rounds) for side in rounds[0]}
        yield verdict(f"CPU for a reply of {CHUNKS} chunks, {how}", medians, "ms", target)
