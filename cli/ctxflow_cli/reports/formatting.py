"""Extracts and formats the parts of a run's record that the reports share."""

import json
from collections.abc import Callable, Mapping
from typing import Any

Record = Mapping[str, Any]
Translate = Callable[[str], str]

NOTICEABLE_MS = 0.5


def pluralize(number: int, noun: str) -> str:
    """Format a count with its noun, as in `1 run` or `1,200 runs`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def as_text(value: Any, indent: int | None = None) -> str:
    """Return text as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent)


def duration(milliseconds: float) -> str:
    if milliseconds < 999.5:
        return f"{milliseconds:.0f} ms"
    if milliseconds < 120_000:
        return f"{milliseconds / 1000:.1f} s"
    return f"{milliseconds / 60_000:.0f} min"


def cost(dollars: float | None, _: Translate = str) -> str:
    return _("cost unknown") if dollars is None else f"${dollars:.4f}"


def tokens(usage: Record, _: Translate = str) -> str:
    cached, reasoning = usage["cached_input_tokens"], usage["reasoning_tokens"]
    sent = _("{:,} tokens in").format(usage["input_tokens"])
    sent += _(" ({:,} cached)").format(cached) if cached else ""
    written = _("{:,} out").format(usage["output_tokens"])
    written += _(" ({:,} reasoning)").format(reasoning) if reasoning else ""
    return f"{sent}, {written}"


def spending(usage: Record, _: Translate = str) -> str:
    """Format the tokens and the cost."""
    return f"{tokens(usage, _)}, {cost(usage['cost_usd'], _)}"


def small_cost(dollars: float | None) -> str:
    """Format a cost that may be a small fraction of a cent."""
    if dollars is None:
        return "unknown"
    return f"${dollars:.6f}" if 0 < dollars < 0.001 else cost(dollars)


def source_text(source: str, _: Translate = str) -> str:
    return source or _("own words")


def prefix_text(call: Record, _: Translate = str) -> str:
    """Say how much of a call's prompt could have been cached and was, and what broke it."""
    reply, prefix = call["reply"], call["prefix"]
    total = reply["input_tokens"] or sum(each["tokens"] for each in call["sources"].values()) or 1
    could, was = prefix["cacheable_tokens"] / total, reply["cached_input_tokens"] / total
    text = _("{:.0%} could have been cached, and the provider reported {:.0%}.").format(could, was)
    if prefix["broken_by"] is None:
        return text
    lost = prefix["lost_tokens"]
    counted = "{:,} repeated token came" if lost == 1 else "{:,} repeated tokens came"
    after = _(counted).format(lost) if lost else _("nothing repeated came")
    broke = _("The prefix broke at {}, and {} after it.")
    return f"{text} {broke.format(source_text(prefix['broken_by'], _), after)}"


def name_of(node: str) -> str:
    """Return a node's name without its `slots.` or `steps.` prefix."""
    return node.partition(".")[2] or node


def caller_of(call: Record) -> str:
    """Name the node that made a call, and the call's purpose unless it is the node's own."""
    purpose = "" if call["purpose"] == "own" else f" ({call['purpose']})"
    return name_of(call["node"]) + purpose


def details_of(record: Record, node: str) -> Record:
    group, _, name = node.partition(".")
    found: Record = record[group].get(name, {}) if name else {}
    return found


def origin(details: Record) -> str:
    """Say whether a node's value was cached or reused. Return an empty string if neither."""
    if details.get("cached"):
        return "from the cache"
    return "reused" if details.get("reused") else ""


def slot_reads(span: Record) -> list[Record]:
    """Return the reads to show for a node.

    Every node shows the sources that it went without. A step or the output also shows the slots
    that it read.
    """
    reads = [read for read in span["reads"] if read["status"]]
    missed = [read for read in reads if read["status"] in ("late", "failed", "dropped")]
    slots = [read for read in reads if read["source"].startswith("slots.") or read in missed]
    return missed if span["kind"] == "slot" else slots


def read_text(read: Record, cut: Record | None) -> str:
    waited = read["waited_ms"] >= NOTICEABLE_MS
    words = [f"waited {duration(read['waited_ms'])}" if waited else "no wait"]
    if read["status"] != "filled":
        words.append(read["status"])
    if cut and cut["kept"]:
        words.append(cut_text(cut))
    return ", ".join(words)


def cut_text(cut: Record, _: Translate = str) -> str:
    return _("cut from {tokens_before:,} to {tokens_after:,} tokens, keeping {kept}").format(**cut)


def cut_of(record: Record, reader: str, source: str) -> Record | None:
    """Return how a slot was cut to fit the reader's window, or else its own `max_tokens`."""
    cuts = [details_of(record, node).get("cuts", {}) for node in (reader, source)]
    slot = name_of(source).rpartition("/")[2]
    return next((each[slot] for each in cuts if slot in each and source.startswith("slots.")), None)


def critical_path(record: Record) -> list[str]:
    parents = {span["parent"] for span in record["timeline"]}
    spans = (s for s in record["timeline"] if s["critical"] and s["node"] not in parents)
    return [name_of(span["node"]) for span in spans]


def extent(record: Record, span: Record) -> tuple[float, float, float] | None:
    """Return when a node began to wait for slots, started and ended, or None if it never ran."""
    if span["start_ms"] is None:
        return None
    waits = [read["from_ms"] for read in slot_reads(span) if read["waited_ms"] >= NOTICEABLE_MS]
    end = record["duration_ms"] if span["end_ms"] is None else span["end_ms"]
    return min(waits, default=span["start_ms"]), span["start_ms"], end


def depth_of(record: Record) -> dict[str, int]:
    """Return how deeply each node is nested in loops and sub-flows."""
    depths: dict[str, int] = {}
    for span in record["timeline"]:
        depths[span["node"]] = depths.get(span["parent"], -1) + 1
    return depths


def attachment_text(attachment: Record) -> str:
    about = f"{attachment['media_type']}, {attachment['size']:,} bytes"
    return f"(attached: {attachment['name']}, {about}, about {attachment['tokens']:,} tokens)"
