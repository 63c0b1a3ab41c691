"""Kills `ctxflow run` at random moments, resumes it, and counts the calls at the model server."""

import argparse
import json
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from model_stub import ModelStub

FLOW = """
inputs: {q: {type: string}}
conversation: {input: q}
slots: {history: {use: history}}
steps:
  plan: {history: slots.history, prompt: "plan {{ inputs.q }}"}
  parts: {for_each: [a, b, c], concurrency: 2, prompt: "{{ item }} {{ steps.plan.text }}"}
  side: {prompt: "side {{ inputs.q }}"}
  log: {tool: run_command, needs: parts, with: {command: "echo ran >> log; sleep 0.1"}}
  polish:
    needs: log
    repeat:
      max: 2
      steps:
        pass: {prompt: "{{ loop.previous.pass.text or steps.parts.results | join }}"}
  answer: {prompt: "{{ steps.polish.pass.text }} {{ steps.side.text }}"}
"""
OUTPUT = "[[[[a [plan q]][b [plan q]][c [plan q]]]] [side q]]"
RUN = ("run", "flow.yaml", "-i", "q=q", "--session", "s", "--allow", "run")
COMMAND = (sys.executable, "-m", "ctxflow_cli")


class Trial:
    def __init__(self, folder: Path, stub: ModelStub) -> None:
        self.folder, self.served = folder, stub.served
        self.served.clear()
        environment = os.environ | stub.environment | {"CTXFLOW_HOME": str(folder / "home")}
        self.options = {"cwd": folder, "env": environment, "text": True}
        (folder / "flow.yaml").write_text(FLOW)

    def call(self, *arguments: str) -> str:
        command = [*COMMAND, *arguments]
        return subprocess.run(command, capture_output=True, check=True, **self.options).stdout

    def kill(self, delay: float, *, from_first_request: bool) -> float:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen([*COMMAND, *RUN], **quiet, **self.options)
        while from_first_request and not self.served and process.poll() is None:
            time.sleep(0.001)
        time.sleep(delay)
        process.kill()
        killed = time.monotonic()
        process.wait()
        return killed

    def recover(self) -> str:
        """Finish the killed run, check its results, and return how far it had got."""
        runs = json.loads(self.call("runs", "list", "--json"))
        is_cut = runs and json.loads(self.call("runs", "show", "last", "--json"))["cut_off"]
        resume = ("resume", "last", "--allow", "run", *(("--cut-off", "skip") if is_cut else ()))
        assert self.call(*(resume if runs else RUN)) == f"{OUTPUT}\n"
        turns = [
            json.loads(line)["content"] for line in self.call("context", "export").splitlines()
        ]
        assert turns == ["q", OUTPUT], turns
        log = self.folder / "log"
        assert (log.read_text() if log.exists() else "") in ("ran\n", *([""] if is_cut else []))
        for file in (self.folder / "home/store").glob("*.db"):
            with closing(sqlite3.connect(file)) as db:
                assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
                assert not db.execute("PRAGMA foreign_key_check").fetchall()
        return "in the tool" if is_cut else runs[0]["status"] if runs else "before any record"

    def repeats(self, killed: float) -> list[float]:
        """Return how long before the kill the server had finished each call that was repeated."""
        counts, first = Counter(each.text for each in self.served), {}
        for each in self.served:
            first.setdefault(each.text, each)
        assert len(counts) == 8 and max(counts.values()) <= 2, counts
        repeated = [each for text, each in first.items() if counts[text] > 1]
        earlier = [each.text for each in self.served if each.began < killed]
        for each in repeated:  # No request before the kill may have used this call's reply.
            assert not any(f"[{each.text}]" in text for text in earlier), each
        return [max(killed - (each.ended or killed), 0.0) for each in repeated]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    kills, chance = parser.parse_args().kills, random.Random(1)
    stages, lags = Counter[str](), list[float]()
    with ModelStub(0.15) as stub:
        with tempfile.TemporaryDirectory() as folder:
            began = time.monotonic()
            Trial(Path(folder), stub).call(*RUN)
            start_up, working = (
                stub.served[0].began - began,
                time.monotonic() - stub.served[0].began,
            )
        for _ in range(kills):
            with tempfile.TemporaryDirectory() as folder:
                trial, is_working = Trial(Path(folder), stub), chance.random() < 0.85
                delay = chance.uniform(0, working if is_working else start_up)
                killed = trial.kill(delay, from_first_request=is_working)
                stages[trial.recover()] += 1
                lags += trial.repeats(killed)
    print(f"{kills} kills, all with the right output, one turn and intact stores: {dict(stages)}")
    sent = [lag * 1000 for lag in lags if lag]
    print(f"{len(lags)} calls were repeated. The server had not finished {len(lags) - len(sent)};")
    print(
        f"it had sent the other {len(sent)} at most {max(sent, default=0):.0f} ms before the kill"
    )


if __name__ == "__main__":
    main()
