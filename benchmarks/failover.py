"""Runs a batch on two Temporal workers, and kills one midway. It needs a Temporal server."""

import argparse
import json
import os
import subprocess
import sys
import time
import uuid
from collections import Counter

from measuring import own_home
from model_stub import ModelStub

FLOW = """
inputs: {text: {type: string}}
steps:
  first: {prompt: "{{ inputs.text }}"}
  second: {prompt: "{{ steps.first.text }}"}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address")
    parser.add_argument("--rows", type=int, default=2000)
    options = parser.parse_args()
    with own_home() as home, ModelStub(0.05) as stub:
        (home / "flow.yaml").write_text(FLOW)
        (home / "rows.csv").write_text("\n".join(["text", *map(str, range(options.rows))]))
        shared = ["--temporal", options.address, "--queue", uuid.uuid4().hex]

        def start(*arguments: str) -> subprocess.Popen[bytes]:
            command = [sys.executable, "-m", "ctxflow_cli", *arguments, *shared]
            return subprocess.Popen(command, cwd=home, env=os.environ | stub.environment)

        began, workers = time.monotonic(), [start("worker", "flow.yaml") for _ in range(2)]
        try:
            batch = start("batch", "flow.yaml", "rows.csv", "-o", "out.jsonl")
            while len(stub.served) < options.rows and batch.poll() is None:
                time.sleep(0.01)
            workers[0].kill()
            assert batch.wait() == 0
        finally:
            for worker in workers:
                worker.kill()
        outputs = [json.loads(line)["output"] for line in (home / "out.jsonl").open()]
    assert outputs == [f"[[{number}]]" for number in range(options.rows)]
    repeated = sum(count - 1 for count in Counter(each.text for each in stub.served).values())
    print(f"each of {options.rows:,} rows once, in {time.monotonic() - began:.0f} s")
    print(f"{repeated} of {2 * options.rows:,} model calls were repeated")


if __name__ == "__main__":
    main()
