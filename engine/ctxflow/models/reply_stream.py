"""Puts a reply together from the chunks of litellm's stream."""

from dataclasses import dataclass, field
from typing import Any

from ctxflow.messages import Reply
from ctxflow.models.backend import OnText
from ctxflow.values import freeze


async def read_reply(model: str, stream: Any, on_text: OnText) -> tuple[Reply, Any]:
    """It comes with the provider's count of tokens, if there is one."""
    pieces, finish_reason, usage = [], "stop", None
    calls, reasoning = _Calls(), _Reasoning()
    async for chunk in stream:
        usage = getattr(chunk, "usage", None) or usage
        for choice in chunk.choices[:1]:
            finish_reason, delta = choice.finish_reason or finish_reason, choice.delta
            if delta.content:
                pieces.append(delta.content)
                on_text(delta.content)
            for fragment in delta.tool_calls or ():
                calls.add(fragment)
            reasoning.add(delta)
    made = tuple(freeze(call.to_dict()) for call in calls.in_order)
    kept = freeze(reasoning.fields()) if made else None
    return Reply(model, "".join(pieces), finish_reason, tool_calls=made, reasoning=kept), usage


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    more: dict[str, Any] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": "".join(self.arguments)}
        return {"id": self.id, "type": "function", "function": function, **self.more}


class _Calls:
    def __init__(self) -> None:
        self.in_order: list[_Call] = []
        self._open: dict[int, _Call] = {}

    def add(self, fragment: Any) -> None:
        call, function = self._open.get(fragment.index), fragment.function
        name = getattr(function, "name", None)
        # Some servers give every call the index 0, and others every fragment an id of its own.
        if call is None or (name and call.name and fragment.id and fragment.id != call.id):
            call = self._open[fragment.index] = _Call()
            self.in_order.append(call)
        call.id = call.id or fragment.id or ""
        if name and name != call.name:
            call.name += name
        call.arguments.append(getattr(function, "arguments", None) or "")
        for key in ("provider_specific_fields", "extra_content"):  # Gemini's signatures
            if isinstance(value := getattr(fragment, key, None), dict):
                call.more[key] = value


class _Reasoning:
    """DeepSeek wants the text back, and Anthropic its signed blocks."""

    def __init__(self) -> None:
        self._text: list[str] = []
        self._unsigned: list[str] = []
        self._blocks: list[dict[str, Any]] = []

    def add(self, delta: Any) -> None:
        extra = vars(delta) | (delta.model_extra or {})
        self._text.append(extra.get("reasoning_content") or "")
        for block in extra.get("thinking_blocks") or ():
            self._unsigned.append(block.get("thinking") or "")
            if block.get("signature"):
                thinking, signature = "".join(self._unsigned), block["signature"]
                self._blocks.append(
                    {"type": "thinking", "thinking": thinking, "signature": signature}
                )
                self._unsigned.clear()
            elif block.get("type") == "redacted_thinking":
                self._blocks.append({"type": block["type"], "data": block.get("data")})

    def fields(self) -> dict[str, Any] | None:
        found = {"reasoning_content": "".join(self._text), "thinking_blocks": self._blocks}
        return {key: value for key, value in found.items() if value} or None
