"""Times `recall` over 100,000 turns of one user. Exits with 1 if the target is missed.

Each turn is a different draw of LoCoMo's sentences, and each query is one of its questions.

Usage: .venv/bin/python benchmarks/recall_speed.py LOCOMO_JSON
"""

import argparse
import random
import re
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import locomo_data
from measuring import RECALL, checked, load, own_home, percentile, spread

import ctxflow

TARGET_SECONDS = 0.1
TURNS_IN_A_SESSION = 40


def drawn(conversations: list[locomo_data.Conversation], count: int) -> Iterator[dict[str, str]]:
    real = [turn for talk in conversations for turn in talk.turns]
    sentences = [each for turn in real for each in re.split(r"(?<=[.!?]) +", turn["content"])]
    dice, seen = random.Random(0), set[str]()
    while len(seen) < count:
        text = " ".join(dice.sample(sentences, dice.randint(2, 4)))
        if text not in seen:
            at = datetime(2022, 1, 1, tzinfo=UTC) + timedelta(minutes=15 * len(seen))
            place = {"id": str(len(seen)), "session": str(len(seen) // TURNS_IN_A_SESSION)}
            yield dice.choice(real) | place | {"content": text, "at": at.isoformat()}
            seen.add(text)


def timed(flow: ctxflow.Flow, query: str, *, embeddings: bool) -> float:
    began = time.perf_counter()
    result = flow.run({"query": query, "embeddings": embeddings}, record=False)
    seconds = time.perf_counter() - began
    checked(result)
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--turns", type=int, default=100_000)
    parser.add_argument("--queries", type=int, default=400)
    parser.add_argument("--home", type=Path, help="keep the store here, to embed only once")
    options = parser.parse_args()
    conversations = locomo_data.read(options.data)
    queries = sorted({question.text for talk in conversations for question in talk.questions})
    queries = random.Random(0).sample(queries, min(options.queries, len(queries)))
    turns = list(drawn(conversations, options.turns + len(queries)))
    with own_home(options.home) as home:
        stored, flow = ctxflow.UserContext(), load(home, RECALL)
        for name, embed in (("import", False), ("embedding", True)):
            began = time.perf_counter()
            stored.import_(turns[: options.turns], embed=embed)
            print(f"{name} of {options.turns:,} turns: {time.perf_counter() - began:.0f} s")
        size = sum(file.stat().st_size for file in (home / "store").iterdir())
        print(f"the store: {size / 1e6:.0f} MB")

        began = time.perf_counter()
        command = ["-m", "ctxflow_cli", "context", "search", "a first query"]
        subprocess.run([sys.executable, *command], check=True, capture_output=True)
        print(f"a new process, which must load the index: {time.perf_counter() - began:.1f} s")

        timed(flow, "loads the index", embeddings=True)
        series = {
            "keywords": [timed(flow, query, embeddings=False) for query in queries],
            "default": [timed(flow, query, embeddings=True) for query in queries],
        }
        growing = []
        session = uuid.uuid4().hex
        for query, turn in zip(queries, turns[options.turns :], strict=True):
            stored.import_([turn | {"session": session}], embed=False)
            growing.append(timed(flow, query, embeddings=True))
    # Preparation normally indexes a new turn before the next question, so this has no target.
    for name, seconds in {**series, "default, after a turn not yet indexed": growing}.items():
        print(f"{name}: {spread(seconds)} over {len(seconds)} queries")
    return int(any(percentile(seconds, 95) >= TARGET_SECONDS for seconds in series.values()))


if __name__ == "__main__":
    sys.exit(main())
