"""Parses the tool calls in a model's reply, so that each can be answered and sent back."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ctxflow.data.messages import Reply, ToolCall
from ctxflow.data.values import FrozenDict, NotDataError, freeze

_CUT_OFF = "your reply was cut off at its limit, so this was not run; make smaller calls"


@dataclass(frozen=True, slots=True)
class ParsedCall:
    id: str
    name: str
    arguments: Mapping[str, Any]
    problem: str | None
    """The reason why the call must not be run, if there is one."""
    written: ToolCall

    def to_send(self, arguments: Mapping[str, Any]) -> ToolCall:
        """Return the call to put in the transcript, where providers require valid JSON."""
        return self.written.rewritten(self.id, self.name, json.dumps(arguments, ensure_ascii=False))


def parse_calls(reply: Reply, taken_ids: set[str]) -> list[ParsedCall]:
    """Parse a reply's calls, giving each an id that is not in `taken_ids` and adding it there.

    Some servers give no ids, or the same ones in every round.
    """
    found = []
    for call in reply.tool_calls:
        call_id, number = call.id, len(taken_ids)
        while not call_id or call_id in taken_ids:
            number += 1
            call_id = f"call{number:05}"  # Mistral takes nine letters and digits.
        taken_ids.add(call_id)
        arguments, problem = _read(call.arguments)
        if reply.finish_reason == "length" and call is reply.tool_calls[-1]:
            problem = _CUT_OFF
        name = call.name or "unnamed"
        found.append(ParsedCall(call_id, name, arguments, problem, call))
    return found


def _read(text: str) -> tuple[Mapping[str, Any], str | None]:
    try:
        data = json.loads(text.strip() or "null", strict=False)
        if not data:
            data = {}
        elif isinstance(data, str):  # Some models encode the object twice.
            data = json.loads(data, strict=False)
        if isinstance(data, dict):
            return freeze(data), None
        reason = "they are JSON of another kind"
    except (ValueError, RecursionError, NotDataError) as error:
        reason = str(error)
    return FrozenDict(), f"the arguments must be one JSON object ({reason}); call it again"
