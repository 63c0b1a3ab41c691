"""Describes a recorded run as JSON data."""

from collections.abc import Iterator
from dataclasses import asdict
from datetime import datetime
from functools import partial
from itertools import groupby
from time import time
from typing import Any

from ctxflow import events
from ctxflow.data.messages import Message
from ctxflow.data.values import thaw
from ctxflow.journal.entries import WindowReported
from ctxflow.journal.reader import Attempt, Recording
from ctxflow.journal.resuming import ResumedPast
from ctxflow.journal.timeline import Span, Timeline
from ctxflow.models.resolver import Model
from ctxflow.models.windows import count_tokens
from ctxflow.store.runs import Row


def summary(row: Row) -> dict[str, Any]:
    return {
        "run_id": row.id,
        "status": row.status_at(time()),
        "flow": row.flow,
        "user": row.owner,
        "session": row.session,
        "started_at": _time(row.started),
        "expires_at": _time(row.expires),
        "duration_ms": round(row.duration_ms, 3),
        "attempts": row.attempt,
        "replay_of": row.replay_of,
        "spent": {
            "input_tokens": row.input_tokens,
            "output_tokens": row.output_tokens,
            "cost_usd": row.cost_usd and round(row.cost_usd, 10),
        },
    }


def report(recording: Recording, attempt: Attempt, *, counts_tokens: bool) -> dict[str, Any]:
    start, about = attempt.start, summary(recording.row)
    result = recording.result(attempt).to_dict()
    if attempt is recording.last and about["status"] == "running":
        result |= {"status": "running", "error": None}
    for node, finished in attempt.finished.items():
        if node.startswith("slots."):
            result["slots"][node.removeprefix("slots.")]["value"] = thaw(finished.value)
    cut_off = ResumedPast(recording, skips_cut_off=False).cut_off.values()
    return {
        **about,
        **result,
        "duration_ms": round(attempt.ended.at_ms, 3),
        "file": start.file,
        "workspace": start.workspace,
        "confined": start.confined,
        "hash": start.hash,
        "inputs": thaw(next(attempt.events_of(events.RunStarted)).inputs),
        "timeline": [_span(span) for span in Timeline(attempt).in_order()],
        "calls": list(_calls(attempt, counts_tokens)),
        "cut_off": [
            {"node": each.node, "tool": each.tool, "arguments": thaw(each.arguments)}
            for each in (cut_off if about["status"] != "running" else ())
        ],
    }


def _time(moment: float) -> str:
    return datetime.fromtimestamp(moment).astimezone().isoformat(timespec="seconds")


def _span(span: Span) -> dict[str, Any]:
    def shown(item: object, *names: str) -> dict[str, Any]:
        values = {name: getattr(item, name) for name in names}
        return {name: round(v, 3) if type(v) is float else v for name, v in values.items()}

    of_reads = ("source", "required", "status", "wait_ms", "from_ms", "waited_ms", "added_ms")
    return {
        **shown(span, "node", "kind", "detail", "parent", "status", "start_ms", "end_ms"),
        **shown(span, "critical", "needs"),
        "reads": [shown(read, *of_reads) for read in span.reads],
    }


def _calls(attempt: Attempt, counts_tokens: bool) -> Iterator[dict[str, Any]]:
    calls: list[dict[str, Any]] = []
    unanswered: dict[str, list[dict[str, Any]]] = {}
    for event in attempt.events_of(events.Event):
        waiting = unanswered.get(getattr(event, "node", ""), [])
        match event:
            case events.PromptBuilt():
                calls.append(_call(event, counts_tokens))
                unanswered.setdefault(event.node, []).append(calls[-1])
            case events.ModelFailed() if waiting:
                waiting[0]["failed_tries"].append({"model": event.model, "error": event.error})
            case WindowReported(replaces_prompt=True) if waiting:
                if not (replaced := waiting.pop(0))["failed_tries"]:  # It was never sent.
                    calls.remove(replaced)
            case events.ModelReplied() if waiting:
                reply = {k: v for k, v in asdict(event.reply).items() if k != "reasoning"}
                reply["tool_calls"] = thaw(list(event.reply.tool_calls))
                waiting.pop(0).update(
                    reply=reply, reused=event.reused, end_ms=round(event.at_ms, 3)
                )
    yield from calls


def _call(event: events.PromptBuilt, counts_tokens: bool) -> dict[str, Any]:
    count = partial(count_tokens, Model(event.model)) if counts_tokens else lambda _text: None

    def parts(message: Message) -> Iterator[dict[str, Any]]:
        for sources, segments in groupby(message.segments, key=lambda each: each.sources):
            if text := "".join(each.text for each in segments):
                yield {"text": text, "sources": list(sources), "tokens": count(text)}

    return {
        "node": event.node,
        "purpose": event.purpose,
        "model": event.model,
        "start_ms": round(event.at_ms, 3),
        "end_ms": None,
        "messages": [{**each.to_dict(), "parts": list(parts(each))} for each in event.messages],
        "failed_tries": [],
        "reply": None,
        "reused": False,
    }
