"""Joins the streamed fragments of tool calls."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ctxflow.data.messages import ToolCall

# litellm repeats Gemini's signature after this mark in a call's id, which makes the id too long
# for any other provider.
_SIGNATURE_MARK = "__thought__"


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    arguments: str = ""
    signatures: dict[str, Any] = field(default_factory=dict)
    may_be_repeat: bool = False
    """Whether its first fragment looked just like the previous call's."""

    def finished(self) -> ToolCall:
        call_id = self.id.partition(_SIGNATURE_MARK)[0] if self.signatures else self.id
        return ToolCall.of(call_id, self.name, self.arguments, **self.signatures)


class ToolCallReader:
    """Assembles tool calls.

    An index or an id may be missing, constant, or new in every fragment.
    """

    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._open: dict[int | None, _Call] = {}

    def add(self, fragment: Mapping[str, Any]) -> None:
        index, call_id = fragment.get("index"), fragment.get("id") or ""
        function = fragment.get("function") or {}
        name, arguments = function.get("name") or "", function.get("arguments")
        call = self._open.get(index)
        if index is None and call_id and not name:
            call = next((each for each in self._calls if each.id == call_id), call)
        if call is None or (name and call.name and _begins_another(call, index, call_id, name)):
            is_alike = bool(call and name == call.name and call_id in ("", call.id))
            call = self._open[index] = _Call(may_be_repeat=is_alike)
            self._calls.append(call)
        call.id = call.id or call_id
        if name != call.name:
            call.name += name
        if arguments is not None:
            call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)
        for key in ("provider_specific_fields", "extra_content"):  # Gemini's signatures
            if value := fragment.get(key):
                call.signatures[key] = value

    def calls(self) -> tuple[ToolCall, ...]:
        real = (each for each in self._calls if each.arguments or not each.may_be_repeat)
        return tuple(each.finished() for each in real)


def _begins_another(call: _Call, index: int | None, call_id: str, name: str) -> bool:
    has_new_id = bool(call_id and call_id != call.id)
    return has_new_id or (index is None and name != call.name) or _is_whole(call.arguments)


def _is_whole(arguments: str) -> bool:
    try:
        return arguments.rstrip().endswith("}") and json.loads(arguments, strict=False) is not None
    except (ValueError, RecursionError):
        return False
