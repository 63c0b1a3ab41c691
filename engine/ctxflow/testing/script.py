"""Supplies a test case's scripted values in place of producers, models, tools and people."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from ctxflow import events
from ctxflow.data.messages import Reply, ToolCall
from ctxflow.data.reasoning import separate_reasoning
from ctxflow.data.values import Part, Text, freeze
from ctxflow.errors import CtxflowError
from ctxflow.journal.entries import AnswerGiven, WindowReported
from ctxflow.journal.past import NO_SUMMARY, Past, ToolRequest
from ctxflow.journal.shape import generic_path
from ctxflow.language.spec import ReadOptions

SCRIPTED = "scripted"


def names_of(node: str) -> list[str]:
    """List the names that a case may use for a node, most exact first: `a[2]/b`, `a[]/b`, `a/b`."""
    name = node.partition(".")[2] or node
    return [name, generic_path(name), generic_path(name).replace("[]", "")]


class ScriptedPast(Past):
    def __init__(self, case: Mapping[str, Any], *, asks_models: bool) -> None:
        self._slots = {
            name: _as_mapping(each, "value") for name, each in case.get("slots", {}).items()
        }
        self._replies = {
            name: _as_mappings(each, "text") for name, each in case.get("replies", {}).items()
        }
        self._tools = {
            name: _as_mappings(each, "value") for name, each in case.get("tools", {}).items()
        }
        self._answers = {
            name: _as_mappings(each, "value") for name, each in case.get("answers", {}).items()
        }
        self._late_steps = case.get("late_steps", {})
        self._windows = case.get("windows", {})
        self._asks_models = asks_models
        self._call_numbers = count(1)

    def unused(self) -> Iterator[str]:
        kinds = {"replies": self._replies, "tools": self._tools, "answers": self._answers}
        for kind, scripted in kinds.items():
            for name, left in scripted.items():
                if left:
                    yield f"{len(left)} of the `{kind}` for `{name}` were never asked for"

    def found(
        self, reader: str, phase: str, source: str, path: str, read_options: ReadOptions
    ) -> str | None:
        """Have a reader wait for any source not marked late, so that no case depends on timing."""
        if path.startswith("slots."):
            readers = (_find(self._slots, path) or {}).get("late_for", ())
        else:
            readers = _find(self._late_steps, path) or ()
        return "late" if set(readers) & set(names_of(reader)) else "filled"

    def slot(self, node: str, key: str, files: Sequence[str]) -> events.NodeFinished | None:
        given = _find(self._slots, node)
        if given is None or given.keys() == {"late_for"}:
            return None
        status = given.get("status", "failed" if "error" in given else "filled")
        error = given.get("error", "the case has it fail")
        return events.NodeFinished(0.0, node, status, _value(given), error)

    def expects(self, node: str) -> bool:
        return not self._asks_models or _find(self._replies, node) is not None

    def summary(self, node: str, key: str) -> Reply | None:
        return NO_SUMMARY if self.expects(node) else None

    def window(self, node: str, key: str) -> WindowReported | None:
        tokens = _find(self._windows, node)
        return WindowReported(0.0, node, tokens, tokens, replaces_prompt=True) if tokens else None

    def reply(self, node: str, key: str) -> Reply | None:
        left = _find(self._replies, node)
        if left is None and self._asks_models:
            return None
        if not left:
            more = "" if left is None else "more "
            raise CtxflowError(
                f"the case has no {more}replies for `{names_of(node)[0]}`; "
                "add one under `replies`, or set `real: true` to ask a model"
            )
        given = left.pop(0)
        if "error" in given:
            raise CtxflowError(given["error"])
        text = (
            json.dumps(given["data"], ensure_ascii=False) if "data" in given else given.get("text")
        )
        calls = tuple(map(self._call, given.get("tool_calls", ())))
        finish = given.get("finish_reason", "tool_calls" if calls else "stop")
        reply = Reply(SCRIPTED, text or "", finish, cost_usd=0.0, tool_calls=calls)
        return separate_reasoning(replace(reply, reasoning_text=given.get("reasoning", "")))

    def _call(self, given: Mapping[str, Any]) -> ToolCall:
        arguments = json.dumps(given.get("arguments", {}), ensure_ascii=False)
        call_id = given.get("id") or f"call{next(self._call_numbers):05}"
        return ToolCall.of(call_id, given["name"], arguments)

    def tool(self, node: str, request: ToolRequest) -> events.ToolFinished | None:
        if request.name not in self._tools:
            return None
        if not self._tools[request.name]:
            raise CtxflowError(f"the case has no more results for `{request.name}`; add one")
        given = self._tools[request.name].pop(0)
        error = given.get("error")
        return events.ToolFinished(0.0, node, "", request.name, {}, _value(given), error)

    def answer(self, question: events.QuestionAsked) -> AnswerGiven | None:
        if not (left := _find(self._answers, question.node)):
            more, name = "" if left is None else "more ", names_of(question.node)[0]
            raise CtxflowError(
                f"the case has no {more}answers for `{name}`; add one under `answers`"
            )
        return AnswerGiven(0.0, question.id, left.pop(0).get("value"))


def _find(scripted: Mapping[str, Any], node: str) -> Any:
    return next((scripted[name] for name in names_of(node) if name in scripted), None)


def _as_mapping(given: Any, key: str) -> dict[str, Any]:
    return given if isinstance(given, dict) else {key: given}


def _as_mappings(given: Any, key: str) -> list[dict[str, Any]]:
    return [_as_mapping(each, key) for each in (given if isinstance(given, list) else [given])]


def _value(given: Mapping[str, Any]) -> Any:
    fields = given.get("fields", {})
    if "parts" in given:
        parts = given["parts"]
        pieces = (Part(**each) for each in parts["each"])
        return Text.from_parts(parts["field"], pieces, parts.get("separator", "\n"), **fields)
    return (
        Text(given.get("text", ""), **fields)
        if given.keys() & {"text", "fields"}
        else freeze(given.get("value"))
    )
