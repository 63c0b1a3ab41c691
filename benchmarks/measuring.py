"""Helpers for the benchmarks of stored context."""

import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import ctxflow

RECALL = """
inputs:
  query: {type: string}
  embeddings: {type: boolean, default: true}
  rerank: {type: boolean, default: false}
slots:
  found:
    use: recall
    with:
      query: "{{ inputs.query }}"
      k: 10
      embeddings: "{{ inputs.embeddings }}"
      rerank: "{{ inputs.rerank }}"
output: "{{ slots.found.hits }}"
"""


@contextmanager
def own_home(kept: Path | None = None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = kept or Path(scratch)
        os.environ["CTXFLOW_HOME"] = str(folder)
        yield folder


def load(home: Path, text: str) -> ctxflow.Flow:
    (home / "flow.yaml").write_text(text, "utf-8")
    return ctxflow.load(home / "flow.yaml")


def checked(result: ctxflow.Result) -> ctxflow.Result:
    """Return the result, or exit if the run failed or gave a notice, such as for no embedder."""
    notices = [each for each in result.to_dict()["notices"] if "happens once" not in each]
    if result.status != "done" or notices:
        raise SystemExit(result.error or "\n".join(notices))
    return result


def percentile(values: Sequence[float], share: int) -> float:
    return sorted(values)[math.ceil(len(values) * share / 100) - 1]


def spread(seconds: Sequence[float]) -> str:
    return ", ".join(
        f"{name} {percentile(seconds, share) * 1000:.1f} ms"
        for name, share in (("median", 50), ("p95", 95), ("slowest", 100))
    )
