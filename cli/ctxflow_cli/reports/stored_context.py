"""Stored context, as `ctxflow context` prints it."""

import json
import time
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from ctxflow_cli import streams

Record = Mapping[str, Any]

_SECONDS_BETWEEN_REPORTS = 5


class Progress:
    """Says how far embedding has got, if it takes a while."""

    def __init__(self) -> None:
        self._last = time.monotonic()
        self._advice = "; keywords work already, and Ctrl-C loses nothing"

    def __call__(self, done: int, total: int) -> None:
        if time.monotonic() - self._last > _SECONDS_BETWEEN_REPORTS:
            streams.say(f"embedded {done:,} of {total:,}{self._advice}")
            self._last, self._advice = time.monotonic(), ""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def hit_text(hit: Record) -> str:
    speaker = "memory" if hit["kind"] == "memory" else hit["name"] or hit["role"]
    place = f"{hit['score']:5.2f}  {_time(hit['at'])}  {hit['session']}  {hit['id']}"
    return f"{place}\n       {speaker}: {_indented(hit['text'], 7)}"


def overview_text(found: Record) -> str:
    sections = (
        "\n".join([f"{kind}:", *(f"  {_indented(line(each), 4)}" for each in found[kind])])
        for kind, line in _LINES.items()
        if found.get(kind)
    )
    uses = [f"results of tools: {found['tool_results']:,}"] if found["tool_results"] else []
    uses += [f"records of runs: {found['runs']:,}"] if found["runs"] else []
    return "\n\n".join([*sections, *uses])


def _session(each: Record) -> str:
    by = f", with {', '.join(each['agents'])}" if each["agents"] else ""
    size = counted(each["turns"], "message")
    return f"{each['session']}: {size}, the last at {_time(each['last_at'])}{by}"


def _turn(each: Record) -> str:
    calls = f" {_value(each['tool_calls'])}" if "tool_calls" in each else ""
    return f"[{_time(each['at'])}] {each.get('name', each['role'])}: {each['content']}{calls}"


def _memory(each: Record) -> str:
    remarks = [_terms(each)]
    remarks += [f"superseded by {each['superseded_by']}"] if each["superseded_by"] else []
    remarks += [f"related to {', '.join(each['related'])}"] if each["related"] else []
    return f"{each['id']} [{_time(each['at'])}] {each['text']} ({'; '.join(remarks)})"


def _job(each: Record) -> str:
    failed = (
        f", failed {counted(each['failures'], 'time')}: {each['error']}" if each["error"] else ""
    )
    return f"{each['kind']} for {each['flow']}, session {each['session']}{failed}"


def _terms(each: Record) -> str:
    seen_by = f"private to {each['agent']}" if "visibility" in each else "public"
    return seen_by + (f" on {each['client']}" if "client" in each else "")


def _value(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _time(at: str) -> str:
    return f"{datetime.fromisoformat(at):%Y-%m-%d %H:%M}"


def _indented(text: str, spaces: int) -> str:
    return text.replace("\n", "\n" + " " * spaces)


_LINES: dict[str, Callable[[Record], str]] = {
    "sessions": _session,
    "turns": _turn,
    "summaries": lambda each: f"{each['session']}, for {each['agent']}: {each['text']}",
    "memories": _memory,
    "notes": lambda each: f"{each['name']} ({_terms(each)}): {_value(each['value'])}",
    "inputs": lambda each: f"{each['name']}, in {each['session']}: {_value(each['value'])}",
    "jobs": _job,
}
