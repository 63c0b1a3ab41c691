"""Measures whole processes: starting up, and validating large flows."""

import os
import random
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

from graphs import chain
from model_stub import ModelStub
from with_ctxflow import flow_text

CTXFLOW = str(Path(sys.executable).with_name("ctxflow"))
ONE_STEP = "steps: {answer: {prompt: Hello, cache: %s}}"
PLUGIN = "import ctxflow\n@ctxflow.producer\nasync def node(values: list): return 1\n"

Verdict = tuple[str, bool | None]


def measured(command: Sequence[str], **environment: str) -> tuple[float, float]:
    """Return a command's seconds and peak megabytes, with bytecode cached as when installed."""
    own = {**os.environ, "HAYSTACK_TELEMETRY_ENABLED": "False", **environment}
    own.pop("PYTHONDONTWRITEBYTECODE", None)
    # A small parent starts the command, since a child inherits its parent's peak memory.
    watch = "import os,subprocess,sys,time; t=time.perf_counter(); "
    watch += "p=subprocess.Popen(sys.argv[1:],stdout=subprocess.DEVNULL); _,s,u=os.wait4(p.pid,0); "
    watch += "print(time.perf_counter()-t,u.ru_maxrss/1024); sys.exit(bool(s))"
    printed = subprocess.check_output([sys.executable, "-S", "-c", watch, *command], env=own)
    seconds, megabytes = map(float, printed.split())
    return seconds, megabytes


def written(name: str, text: str) -> str:
    path = Path(os.environ["CTXFLOW_HOME"], name)
    path.write_text(text)
    return str(path)


def start_up() -> Iterator[Verdict]:
    commands = {
        "help": [CTXFLOW, "--help"],
        "echo": [CTXFLOW, "run", written("one.yaml", ONE_STEP % "false"), "--model", "echo"],
        "haystack": [sys.executable, "-c", "import haystack"],
    }
    rounds = [{name: measured(each)[0] for name, each in commands.items()} for _ in range(8)][1:]
    help, echo, haystack = (median(each[name] for each in rounds) for name in commands)
    yield f"--help: {help:.2f} s (target 0.15)", help < 0.15
    yield (
        f"a one-step echo run: {echo:.2f} s, {echo / haystack:.2f} of Haystack's import, "
        f"{haystack:.2f} s (target 0.7)",
        echo < 0.7 * haystack,
    )


def cached_run() -> Iterator[Verdict]:
    with ModelStub() as stub:
        flow = written(
            "cached.yaml", "models: {default: {transport: litellm}}\n" + ONE_STEP % "true"
        )
        command = [sys.executable, "-X", "importtime", "-m", "ctxflow_cli", "run", flow]
        environment = os.environ | stub.environment
        first, second = (
            b" litellm\n" in subprocess.run(command, env=environment, capture_output=True).stderr
            for _ in range(2)
        )
        yield f"a cached run imports litellm: {second}", first and not second


def validation() -> Iterator[Verdict]:
    written("nodes.py", PLUGIN)

    def validated(count: int, order: str) -> tuple[float, float]:
        nodes = chain(count)
        last = nodes[-1].name
        nodes = nodes[::-1] if order == "reversed" else nodes
        nodes = random.Random(1).sample(nodes, count) if order == "shuffled" else nodes
        flow = written("large.yaml", f"plugins: [nodes.py]\n{flow_text(nodes, last)}")
        return sorted(measured([CTXFLOW, "validate", flow]) for _ in range(3))[1]

    base_seconds, base = validated(1, "in order")
    for order in ("in order", "reversed", "shuffled"):
        (seconds, megabytes), (more_seconds, more) = (validated(n, order) for n in (1000, 10_000))
        growth = (
            (more_seconds - base_seconds) / (seconds - base_seconds),
            (more - base) / (megabytes - base),
        )
        yield (
            f"validate, {order}: 1,000 nodes in {seconds:.2f} s and {megabytes:.0f} MB (2 s); "
            f"10,000 take {more_seconds / seconds:.1f} and {more / megabytes:.1f} times that (12), "
            f"or {growth[0]:.1f} and {growth[1]:.1f} without start-up",
            seconds < 2 and max(more_seconds / seconds, more / megabytes) <= 12,
        )
