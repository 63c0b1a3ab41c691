"""Runs ctxflow and its peers in turn on the same work. Exits with 1 if a target is missed."""

import argparse
import asyncio
import gc
import logging
import os
import sys
import time
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from statistics import fmean, median

sys.path.append(str(Path(__file__).parent.parent))

import chat_turn
import graphs
import model_calls
import processes
import with_asyncio
import with_ctxflow
import with_haystack
import with_langgraph
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from measuring import own_home, percentile
from processes import Verdict

SIDES = {
    "asyncio": with_asyncio.build,
    "LangGraph": with_langgraph.build,
    "Haystack": with_haystack.build,
    "ctxflow": with_ctxflow.build,
}
PEERS = ("LangGraph", "Haystack")


async def in_turn(
    runners: Mapping[str, graphs.Runner], graph: graphs.Graph, rounds: int
) -> dict[str, float]:
    """Run the libraries alternately, and return each one's median seconds after a warm-up round."""
    times: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(rounds + 1):
        for name, run in runners.items():
            gc.collect()  # No library pays for another's garbage.
            began = time.perf_counter()
            value = await run()
            times[name].append(time.perf_counter() - began)
            assert value == graphs.longest(graph, lambda _node: 1), name
    return {name: median(own[1:]) for name, own in times.items()}


def listed(figures: Mapping[str, float], form: str) -> str:
    return ", ".join(f"{name} {figure:{form}}" for name, figure in figures.items())


async def overhead() -> AsyncIterator[Verdict]:
    for title, graph, rounds, target in (
        ("chain of 100", graphs.chain(100), 25, 1 / 5),
        ("chain of 1,000", graphs.chain(1000), 5, 1 / 5),
        ("100 in parallel, then a join", graphs.fan(100), 25, 1 / 2),
    ):
        times = await in_turn({name: build(graph) for name, build in SIDES.items()}, graph, rounds)
        ratio = times["ctxflow"] / min(times[peer] for peer in PEERS)
        each = listed({name: 1e6 * own / len(graph) for name, own in times.items()}, ",.0f")
        yield (
            f"{title}, µs a node: {each}; {ratio:.2f} of the best peer (target {target})",
            ratio <= target,
        )


async def recording() -> AsyncIterator[Verdict]:
    """Time recorded runs against LangGraph's default, which syncs a checkpoint after every step."""
    graph, home = graphs.chain(100), Path(os.environ["CTXFLOW_HOME"])
    async with (
        AsyncSqliteSaver.from_conn_string(str(home / "usual.db")) as usual,
        AsyncSqliteSaver.from_conn_string(str(home / "light.db")) as light,
    ):
        await light.conn.execute("PRAGMA synchronous = NORMAL")
        runners = {
            "LangGraph": with_langgraph.build(graph, usual),
            "LangGraph, saving only at exit": with_langgraph.build(graph, light, durability="exit"),
            "ctxflow": with_ctxflow.build(graph, record=True),
        }
        times = await in_turn(runners, graph, 25)
    ratio = times["ctxflow"] / times["LangGraph"]
    each = listed({name: 1e4 * own for name, own in times.items()}, ",.0f")
    yield f"recorded chain of 100, µs a node: {each}; {ratio:.2f} (target 0.33)", ratio <= 1 / 3


async def sleeping() -> AsyncIterator[Verdict]:
    ratios: dict[str, list[float]] = {name: [] for name in SIDES}
    for graph in map(graphs.layers, range(8)):
        times = await in_turn({name: build(graph) for name, build in SIDES.items()}, graph, 1)
        for name, seconds in times.items():
            ratios[name].append(seconds / graphs.longest(graph, lambda node: node.seconds))
    means = {name: fmean(own) for name, own in ratios.items()}
    yield (
        f"layers, time over critical path: {listed(means, '.3f')} (target 1.02)",
        means["ctxflow"] <= 1.02,
    )


async def chat() -> AsyncIterator[Verdict]:
    """Time a chat turn in each implementation.

    Those that mostly sleep run their turns concurrently. The two that are compared run one turn at
    a time, alternately.
    """
    recalls = [chat_turn.SLOW if turn % 10 == 5 else chat_turn.QUICK for turn in range(100)]
    sides, found = chat_turn.sides(), {}
    close = {name: sides.pop(name) for name in ("hand-tuned asyncio", "ctxflow")}
    for name, turn in sides.items():
        found[name] = [
            each
            for n in range(0, len(recalls), 10)
            for each in await asyncio.gather(*map(turn, recalls[n : n + 10]))
        ]
    await close["ctxflow"](chat_turn.QUICK)
    for recall in recalls:
        for name, turn in close.items():
            found.setdefault(name, []).append(await turn(recall))
    shares = {
        name: [1000 * percentile([t for t, _ in own], s) for s in (50, 95)]
        for name, own in found.items()
    }
    for name, (p50, p95) in shares.items():
        left_out = fmean(is_out for _, is_out in found[name])
        yield (
            f"chat turn, {name}: p50 {p50:,.1f} ms, p95 {p95:,.1f} ms, no recall in {left_out:.0%}",
            None,
        )
    behind = [ours - theirs for theirs, ours in zip(*map(shares.get, close), strict=True)]
    yield (
        "behind hand-tuned asyncio: p50 {:.1f} ms, p95 {:.1f} ms (target 5)".format(*behind),
        max(behind) <= 5,
    )


async def whole() -> AsyncIterator[Verdict]:
    for part in (processes.start_up, processes.cached_run, processes.validation):
        for verdict in part():
            yield verdict


async def calls() -> AsyncIterator[Verdict]:
    for part in (model_calls.first_request, model_calls.streamed_reply):
        for verdict in part():
            yield verdict


PARTS = {part.__name__: part for part in (overhead, recording, sleeping, chat, whole, calls)}


async def compare(names: list[str]) -> bool:
    is_met = True
    for name in names:
        async for line, is_good in PARTS[name]():
            print({True: "met   ", False: "MISSED", None: "      "}[is_good], line, flush=True)
            is_met &= is_good is not False
    return is_met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of: {', '.join(PARTS)}")
    logging.getLogger("ctxflow").setLevel(logging.ERROR)
    with own_home():
        sys.exit(not asyncio.run(compare(parser.parse_args().parts or list(PARTS))))
