"""Makes a case from a recorded run."""

import os
import re
import textwrap
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from ctxflow import events
from ctxflow.api.flow import Flow, compiled_of, load
from ctxflow.data.messages import Reply
from ctxflow.data.values import Text, layout_of, thaw
from ctxflow.errors import InputError
from ctxflow.journal.entries import WindowReported
from ctxflow.journal.reader import Attempt, Recording
from ctxflow.journal.reader import load as load_recording
from ctxflow.language.data_files import read_data
from ctxflow.plugins.text_files import read_text
from ctxflow.store.database import run_records
from ctxflow.store.types import storable
from ctxflow.testing.cases import cases_file
from ctxflow.testing.script import names_of
from ctxflow.tools.tool_calls import parse_calls


def save_case(run_id: str, name: str | None = None) -> Path:
    """Add a recorded run to its flow's test cases, and return the file that holds them."""
    found = load_recording(run_records(), run_id)
    if found.status not in ("done", "failed"):
        raise InputError(f"run {found.row.id} is {found.status}; only one that ended can be saved")
    file, name = cases_file(Path(found.last.start.file)), name or f"run {found.row.id[:12]}"
    before = read_text(file) if file.exists() else ""
    known = read_data(file, "cases").get("cases", {}) if before.strip() else {}
    if name in known:
        raise InputError(f"{file} has a case `{name}` already; give another name")
    indent = re.search(r"^cases:.*\n(?:\s*(?:#.*)?\n)*( +)", before, re.MULTILINE)
    if known and not indent:
        raise InputError(f"{file} cannot be added to; write each of its cases on lines of its own")
    written = yaml.dump(
        {name: _case(found)}, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=100
    )
    head = before.removesuffix("\n") if known else "cases:"
    draft = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        draft.write_text(
            f"{head}\n{textwrap.indent(written, indent[1] if indent else '  ')}", "utf-8"
        )
        if list(read_data(draft, "cases")["cases"]) != [*known, name]:
            raise InputError(f"{file} cannot be added to; make `cases` its last key")
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
    return file


def _case(found: Recording) -> dict[str, Any]:
    attempt, start = found.last, found.last.start
    report = found.result(attempt).to_dict()
    steps = {
        name: {"messages": [{key: m[key] for key in ("role", "content")} for m in step["messages"]]}
        for name, step in report["steps"].items()
        if "messages" in step and step["status"] in ("done", "failed")
    }
    is_done = report["status"] == "done"
    ending = {"output": {"equals": report["output"]}} if is_done else {"status": "failed"}
    flow = load(start.file, workspace=start.workspace)
    usual = (
        {}
        if compiled_of(flow).resolver(None).named("default")
        else {"default": start.default_model}
    )
    late = _late(attempt)
    slots = _slots(attempt)
    for node, readers in late.items():
        if node.startswith("slots.") and slots.get(names_of(node)[0]) != {"status": "late"}:
            slots.setdefault(names_of(node)[0], {})["late_for"] = readers
    case = {
        "inputs": _inputs(attempt, flow),
        "model": {**usual, **start.overrides},
        "user": found.row.owner,
        "session": found.row.session,
        "now": start.now,
        "run_id": start.origin,
        "slots": slots,
        "late_steps": {names_of(n)[0]: of for n, of in late.items() if n.startswith("steps.")},
        "windows": {
            names_of(each.node)[0]: each.usable for each in attempt.events_of(WindowReported)
        },
        "replies": _replies(attempt),
        "tools": _tools(attempt),
        "answers": _answers(attempt),
        "expect": {**ending, "steps": steps},
    }
    return {key: value for key, value in case.items() if value}


def _inputs(attempt: Attempt, flow: Flow) -> dict[str, Any]:
    folder = Path(attempt.start.file).parent
    return {
        name: os.path.relpath(value, folder) if spec.type == "file" else thaw(value)
        for name, spec in flow.inputs.items()
        if (value := attempt.inputs.get(name)) not in (None, spec.default)
    }


def _late(attempt: Attempt) -> dict[str, list[str]]:
    """Return, for each node that was late, the readers that went without it."""
    late = defaultdict[str, list[str]](list)
    for (reader, phase), found in attempt.views.items():
        if phase.startswith("round"):
            continue
        name = names_of(reader)[0]
        for source, status in found.items():
            readers = late[attempt.resolve(reader, source)]
            if status == "late" and name not in readers:
                readers.append(name)
    return {node: readers for node, readers in late.items() if readers}


def _slots(attempt: Attempt) -> dict[str, dict[str, Any]]:
    slots = {}
    for node, end in attempt.finished.items():
        if node.startswith("slots.") and attempt.shape(node)["detail"] != "value":
            given = {"filled": _as_case_value(end.value), "failed": {"error": end.error}}
            given["stale"] = {**given["filled"], "status": "stale"}
            slots[names_of(node)[0]] = given.get(end.status, {"status": "late"})
    return slots


def _replies(attempt: Attempt) -> dict[str, list[Any]]:
    replies = defaultdict[str, list[Any]](list)
    asking = set[str]()
    for event in attempt.events_of(events.Event):
        node = getattr(event, "node", "")
        own = replies[names_of(node)[0]] if node.startswith("steps.") else []
        match event:
            case events.PromptBuilt():
                asking.add(node)
            case events.ModelReplied():
                asking.discard(node)
                own.append(_reply(event.reply))
            case events.NodeFinished() if node in asking and event.status != "cancelled":
                own.append({"error": event.error} if event.error else str(event.value))
    return {name: each for name, each in replies.items() if each}


def _answers(attempt: Attempt) -> dict[str, list[Any]]:
    given = {each.node: each for each in attempt.events_of(events.QuestionAnswered)}
    answers = defaultdict[str, list[Any]](list)
    for node in (each.node for each in attempt.events_of(events.QuestionAsked) if not each.needs):
        answer = given.get(node)
        answers[names_of(node)[0]].append(
            {"value": thaw(answer.value)} if answer and not answer.timed_out else {"timeout": True}
        )
    return dict(answers)


def _reply(reply: Reply) -> Any:
    calls = [
        {"id": call.id, "name": call.name, "arguments": thaw(call.arguments)}
        for call in parse_calls(reply, set())
    ]
    finish = None if calls or reply.finish_reason == "stop" else reply.finish_reason
    fields = {"reasoning": reply.reasoning_text, "tool_calls": calls, "finish_reason": finish}
    given = {key: value for key, value in fields.items() if value}
    return {"text": reply.text, **given} if given else reply.text


def _tools(attempt: Attempt) -> dict[str, list[Any]]:
    """Return each tool's results in the order of the calls, not in the order that they ended."""
    order: dict[tuple[str, str], events.ToolFinished | None] = {}
    for event in attempt.events_of(events.Event):
        if isinstance(event, events.ToolCalled | events.ToolFinished):
            finished = event if isinstance(event, events.ToolFinished) else None
            order[event.node, event.call_id] = finished
    tools = defaultdict[str, list[Any]](list)
    for (node, _), end in order.items():
        is_retried = attempt.shape(node)["kind"] == "tool" and end is not _last_of(order, node)
        if end and not is_retried:
            tools[end.tool].append(
                {"error": end.error} if end.error else _as_case_value(end.result)
            )
    return dict(tools)


def _last_of(calls: dict[tuple[str, str], Any], node: str) -> Any:
    return [end for (of, _), end in calls.items() if of == node][-1]


def _as_case_value(value: Any) -> dict[str, Any]:
    if not isinstance(value, Text):
        return {"value": thaw(value)}
    fields, layout = thaw(value.fields), layout_of(value)
    if layout is None:
        return {"text": str(value), "fields": fields}
    each = [{**asdict(part), "items": thaw(list(part.items))} for part in layout.parts]
    del fields[layout.field]
    parts = {"field": layout.field, "separator": layout.separator, "each": each}
    return {"parts": parts, "fields": fields}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Quote a text, unless YAML 1.1, which PyYAML writes, and YAML 1.2 are sure to agree."""
        text, style = storable(str(text)), "|" if "\n" in text else None
        if re.search("[\x85\u2028\u2029]|^ +$|\\A\\s+\\Z", text, re.MULTILINE) or re.fullmatch(
            r"[-+.\d]\S*", text
        ):
            style = '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_multi_representer(str, _Dumper.represent_text)
_Dumper.add_representer(str, _Dumper.represent_text)
