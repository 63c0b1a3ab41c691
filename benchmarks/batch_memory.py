"""Measures the peak memory of `ctxflow batch` at 10,000 and at 100,000 rows."""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from measuring import own_home

FLOW = """
inputs: {text: {type: string}}
slots: {notes: {use: file, with: {path: notes.txt}}}
steps: {answer: {system: "{{ slots.notes }}", prompt: "{{ inputs.text }}"}}
"""


def measure(folder: Path, count: int, kind: str) -> float:
    (folder / "flow.yaml").write_text(FLOW)
    (folder / "notes.txt").write_text("We open at nine. " * 200)
    with (folder / f"rows.{kind}").open("w", encoding="utf-8") as file:
        file.write("text\n" if kind == "csv" else "")
        for text in (f"第 {number} 行 {'question ' * 20}" for number in range(count)):
            print(text if kind == "csv" else json.dumps({"text": text}), file=file)
    arguments = ("batch", "flow.yaml", f"rows.{kind}", "-o", f"out.{kind}", "--model", "echo")
    began = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", "ctxflow_cli", *arguments], cwd=folder)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.monotonic() - began
    with (folder / f"out.{kind}").open("rb") as file:
        assert status == 0 and sum(1 for _ in file) == count + (kind == "csv")
    disk = sum(each.stat().st_size for each in (folder / "store").iterdir()) / count
    megabytes = usage.ru_maxrss / 1024
    print(
        f"{count:,} rows: {megabytes:.1f} MB, {count / seconds:.0f} rows/s, {disk:.0f} B a record"
    )
    return megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", choices=("csv", "jsonl"), default="csv")
    peaks = []
    for count in (10_000, 100_000):
        with own_home() as folder:
            peaks.append(measure(folder, count, parser.parse_args().format))
    print(f"ratio {peaks[1] / peaks[0]:.2f} (target 1.2)")


if __name__ == "__main__":
    main()
