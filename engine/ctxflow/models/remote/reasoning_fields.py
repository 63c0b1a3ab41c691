"""Collects streamed reasoning, and the signed forms of it that providers need back."""

from collections.abc import Mapping
from typing import Any


class ReasoningReader:
    def __init__(self) -> None:
        self._text: list[str] = []
        self._unsigned: list[str] = []
        self._blocks: list[dict[str, Any]] = []
        self._details: list[dict[str, Any]] = []
        self._items: list[Any] = []

    @property
    def text(self) -> str:
        return "".join(self._text)

    def add(self, delta: Mapping[str, Any]) -> str:
        """Take one chunk's delta, and return the readable reasoning in it."""
        in_blocks = "".join(map(self._add_block, delta.get("thinking_blocks") or ()))
        in_details = "".join(map(self._add_detail, delta.get("reasoning_details") or ()))
        self._items += [
            each for each in delta.get("reasoning_items") or () if each not in self._items
        ]
        # A provider that sends several of these repeats the same words in each.
        forms = (delta.get("reasoning_content"), delta.get("reasoning"), in_blocks, in_details)
        text = next((each for each in forms if each and isinstance(each, str)), "")
        self._text.append(text)
        return text

    def fields(self) -> dict[str, Any] | None:
        """Return the fields for the assistant's message when it is sent back."""
        found = {
            "reasoning_content": self.text,  # DeepSeek, Moonshot, GLM, Qwen
            "thinking_blocks": self._blocks,  # Claude
            "reasoning_details": self._details,  # OpenRouter
            "reasoning_items": self._items,  # OpenAI's Responses API
        }
        return {key: value for key, value in found.items() if value} or None

    def _add_block(self, block: Mapping[str, Any]) -> str:
        """Take a piece of a thinking block. The signature comes after the last piece of text."""
        text: str = block.get("thinking") or ""
        self._unsigned.append(text)
        if signature := block.get("signature"):
            thinking, self._unsigned = "".join(self._unsigned), []
            self._blocks.append({"type": "thinking", "thinking": thinking, "signature": signature})
        elif block.get("type") == "redacted_thinking":
            self._blocks.append({"type": block["type"], "data": block.get("data")})
        return text

    def _add_detail(self, detail: Mapping[str, Any]) -> str:
        """Take a detail. Text and summaries come in pieces, and an encrypted detail comes whole."""
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        text: str = (key and detail.get(key)) or ""
        last = self._details[-1] if self._details else {}
        is_same = all(last.get(each) == detail.get(each) for each in ("type", "index"))
        if key and is_same and not (text and last.get("signature")):
            joined = (last.get(key) or "") + text
            last.update({name: value for name, value in detail.items() if value}, **{key: joined})
        else:
            self._details.append(dict(detail))
        return text
