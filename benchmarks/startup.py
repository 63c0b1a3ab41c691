"""Times whole `ctxflow` processes. Exits with 1 if a target is missed.

Usage: .venv/bin/python benchmarks/startup.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
RUNS = 15
SAMPLE = ["flows/excel2admin.yaml", "--inputs", "flows/excel2admin/inputs.json"]
CASES = [
    ("--help", ["--help"], None),
    ("validate excel2admin", ["validate", SAMPLE[0]], 0.6),
    ("run excel2admin on echo", ["run", *SAMPLE, "--model", "echo"], None),
]


def seconds(arguments: list[str], home: str) -> float:
    command = [str(Path(sys.executable).with_name("ctxflow")), *arguments]
    env = {**os.environ, "CTXFLOW_HOME": home}
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    began = time.perf_counter()
    subprocess.run(command, cwd=ROOT, env=env, check=True, capture_output=True)
    return time.perf_counter() - began


def main() -> int:
    missed = False
    with tempfile.TemporaryDirectory() as home:
        for name, arguments, target in CASES:
            times = [seconds(arguments, home) for _ in range(RUNS + 1)][1:]
            median = statistics.median(times)
            goal = f", target {target} s" if target else ""
            print(f"{name}: median {median:.2f} s, slowest {max(times):.2f} s{goal}")
            missed |= bool(target and median >= target)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
