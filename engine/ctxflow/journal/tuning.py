"""What past runs say of a flow's waits."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from ctxflow.journal.reader import Attempt
from ctxflow.journal.shape import general
from ctxflow.journal.timeline import Read, Span, Timeline

SHARE = 0.95


@dataclass(frozen=True, slots=True)
class _Sample:
    read: Read
    needed_ms: float
    """The `wait` that would have been enough. Infinite if the run ended first."""
    watched_ms: float
    """For how long the slot could be seen to be missing."""
    spent_ms: float
    """How long after its wait began the reader did read."""


def tuning(attempts: Iterable[Attempt]) -> dict[str, Any]:
    """The latest attempt comes first, and gives each read's present terms."""
    samples: dict[tuple[str, str, bool], list[_Sample]] = defaultdict(list)
    count = 0
    for attempt in attempts:
        timeline, count = Timeline(attempt), count + 1
        for span in timeline.spans.values():
            is_held_up = not attempt.shape(span.node)["patient"]
            for read in span.reads if is_held_up else ():
                if read.status and read.source.startswith("slots."):
                    key = general(read.source), general(span.node), read.required
                    samples[key].append(_sample(timeline, span, read))
    found: dict[str, Any] = {"runs": count, "optional": [], "required": []}
    for (slot, reader, required), seen in samples.items():
        figures = _of_required(seen) if required else _of_optional(seen)
        about = {"slot": slot.removeprefix("slots."), "reader": reader, "reads": len(seen)}
        found["required" if required else "optional"].append(about | figures)
    return found


def _sample(timeline: Timeline, span: Span, read: Read) -> _Sample:
    source = timeline.spans[read.source]
    end = source.end_ms
    read = replace(read, status=source.status) if source.status in ("failed", "skipped") else read
    spent = max((span.read_ms or read.from_ms) - read.from_ms, 0.0)
    needed = math.inf if end is None else end - read.from_ms
    # One that came while the model was being made ready needed no more than the wait that it had.
    needed = needed if read.status == "late" else min(read.waited_ms, read.wait_ms)
    return _Sample(read, needed, timeline.end_ms - read.from_ms, spent)


def _of_required(seen: Sequence[_Sample]) -> dict[str, Any]:
    waited, added = [s.read.waited_ms for s in seen], [s.read.added_ms for s in seen]
    return {
        "waited_ms": {"median": _quantile(waited, 0.5), "p95": _quantile(waited, SHARE)},
        "added_ms": {"median": _quantile(added, 0.5), "p95": _quantile(added, SHARE)},
    }


def _of_optional(seen: Sequence[_Sample]) -> dict[str, Any]:
    """No wait would help a slot that failed or was skipped, so those are only counted."""
    statuses = Counter(each.read.status for each in seen)
    timed = [each for each in seen if each.read.status not in ("failed", "skipped")]
    figures: dict[str, Any] = {
        "wait_ms": seen[0].read.wait_ms,
        "in_time": len(timed) - statuses["late"],
        **{status: statuses[status] for status in ("late", "failed", "skipped")},
        "wait_for_95_ms": None,
        "at_least_ms": None,
        "cost_ms": None,
    }
    if not timed:
        return figures
    wait = _quantile([each.needed_ms for each in timed], SHARE)
    if math.isinf(wait):
        least = _quantile([min(each.needed_ms, each.watched_ms) for each in timed], SHARE)
        return figures | {"at_least_ms": least}
    costs = [max(min(each.needed_ms, wait) - each.spent_ms, 0.0) for each in timed]
    cost = {"mean": round(fmean(costs), 1), "most": round(max(costs), 1)}
    return figures | {"wait_for_95_ms": math.ceil(wait), "cost_ms": cost}


def _quantile(values: Sequence[float], share: float) -> float:
    return round(sorted(values)[math.ceil(share * len(values)) - 1], 1)
