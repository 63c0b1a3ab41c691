"""Describes a recorded run as JSON data."""

from collections.abc import Iterator
from dataclasses import asdict
from datetime import datetime
from functools import partial
from itertools import groupby
from time import time
from typing import Any

from ctxflow.data.messages import Message
from ctxflow.data.values import thaw
from ctxflow.journal.calls import Call, calls_of, reuse_of, session_of
from ctxflow.journal.prompt_costs import EarlierRequests, costs_by_source
from ctxflow.journal.reader import Attempt, Recording
from ctxflow.journal.resuming import ResumedPast
from ctxflow.journal.timeline import Span, Timeline
from ctxflow.journal.waiting import answers_of
from ctxflow.models.resolver import Model
from ctxflow.models.windows import count_tokens
from ctxflow.store.runs import NEVER, Row


def summary(row: Row) -> dict[str, Any]:
    return {
        "run_id": row.id,
        "status": row.status_at(time()),
        "flow": row.flow,
        "user": row.owner,
        "session": row.session,
        "started_at": _time(row.started),
        "expires_at": _time(row.expires) if row.expires < NEVER else None,
        "duration_ms": round(row.duration_ms, 3),
        "attempts": row.attempt,
        "replay_of": row.replay_of,
        "spent": {
            "input_tokens": row.input_tokens,
            "output_tokens": row.output_tokens,
            "cost_usd": row.cost_usd and round(row.cost_usd, 10),
        },
    }


def report(
    recording: Recording, attempt: Attempt, earlier: EarlierRequests | None
) -> dict[str, Any]:
    """Describe an attempt. Tokens are counted only if there are `earlier` requests to compare."""
    start, about = attempt.start, summary(recording.row)
    result = recording.result(attempt).to_dict()
    if attempt is recording.last and about["status"] == "running":
        result |= {"status": "running", "error": None, "questions": []}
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
        "inputs": thaw(attempt.inputs),
        "answers": answers_of(recording),
        "timeline": [_span(span) for span in Timeline(attempt).in_order()],
        "calls": list(_calls(attempt, session_of(recording.row), earlier)),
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


def _calls(
    attempt: Attempt, whose: object, earlier: EarlierRequests | None
) -> Iterator[dict[str, Any]]:
    for call in calls_of(attempt):
        described = describe_call(call, counts_tokens=earlier is not None)
        if earlier and (request := call.request) and (reuse := reuse_of(call, whose, earlier)):
            described["sources"] = costs_by_source(request)
            described["prefix"] = {
                "cacheable_tokens": reuse.tokens,
                "broken_by": reuse.broken_by,
                "lost_tokens": reuse.lost_tokens,
            }
        yield described


def describe_call(call: Call, *, counts_tokens: bool) -> dict[str, Any]:
    """Return a call as JSON data, with each message split into the parts that its sources gave."""
    count = partial(count_tokens, Model(call.model)) if counts_tokens else lambda _text: None

    def parts(message: Message) -> Iterator[dict[str, Any]]:
        for sources, segments in groupby(message.segments, key=lambda each: each.sources):
            if text := "".join(each.text for each in segments):
                yield {"text": text, "sources": list(sources), "tokens": count(text)}

    reply = None
    if call.reply:
        reply = {k: v for k, v in asdict(call.reply).items() if k != "reasoning"}
        reply["tool_calls"] = thaw(list(call.reply.tool_calls))
    return {
        "node": call.node,
        "purpose": call.purpose,
        "model": call.model,
        "start_ms": round(call.start_ms, 3),
        "end_ms": call.end_ms and round(call.end_ms, 3),
        "messages": [{**each.to_dict(), "parts": list(parts(each))} for each in call.messages],
        "failed_tries": call.failed_tries,
        "reply": reply,
        "reused": call.reused,
        "sources": None,
        "prefix": None,
    }
