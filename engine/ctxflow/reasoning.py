"""Separates reasoning that a model writes between `<think>` tags from its answer."""

import re
from collections.abc import Callable
from dataclasses import replace

from ctxflow.messages import INLINE_REASONING, Reply
from ctxflow.values import FrozenDict

_OPENING_TAGS = ("<think>", "<thinking>")
_LONE_CLOSING_TAG = re.compile(r"^</think>\r?$", re.MULTILINE)


class ThinkSplitter:
    """Sorts streamed text into a leading `<think>` block and the answer that follows it."""

    def __init__(self, on_text: Callable[[str], None], on_reasoning: Callable[[str], None]) -> None:
        self._on_text = on_text
        self._on_reasoning = on_reasoning
        self._held = ""
        self._closing_tag = ""
        self._state = self._at_start

    def feed(self, text: str) -> None:
        self._state(text)

    def flush(self) -> None:
        """Pass on any text that was held back because it might have begun a tag."""
        held, self._held = self._held, ""
        if held:
            (self._on_reasoning if self._closing_tag else self._on_text)(held)

    def _at_start(self, text: str) -> None:
        self._held += text
        start = self._held.lstrip()
        if tag := next((each for each in _OPENING_TAGS if start.startswith(each)), None):
            self._held, self._closing_tag, self._state = "", f"</{tag[1:]}", self._in_reasoning
            self._state(start.removeprefix(tag))
        elif not any(each.startswith(start) for each in _OPENING_TAGS):
            self._state = self._in_answer
            self.flush()

    def _in_reasoning(self, text: str) -> None:
        reasoning, tag, rest = (self._held + text).partition(self._closing_tag)
        self._held = ""
        if not tag and "<" in reasoning:
            last = reasoning.rindex("<")
            if self._closing_tag.startswith(reasoning[last:]):
                reasoning, self._held = reasoning[:last], reasoning[last:]
        if reasoning:
            self._on_reasoning(reasoning)
        if tag:
            self._state = self._after_reasoning
            self._state(rest)

    def _after_reasoning(self, text: str) -> None:
        if text := text.lstrip():
            self._state = self._in_answer
            self._state(text)

    def _in_answer(self, text: str) -> None:
        self._on_text(text)


def split_reasoning(text: str) -> tuple[str, str]:
    """Return the reasoning in a whole text, and the answer."""
    if "think" not in text:
        return "", text
    # Some chat templates put the opening tag in the prompt, so the reply has only the closing one.
    if closing := _LONE_CLOSING_TAG.search(text):
        before = text[: closing.start()]
        if "<think" not in before and before.count("```") % 2 == 0:
            text = f"<think>{text}"
    answer, reasoning = list[str](), list[str]()
    splitter = ThinkSplitter(answer.append, reasoning.append)
    splitter.feed(text)
    splitter.flush()
    return "".join(reasoning).strip(), "".join(answer)


def answer_of(reply: Reply) -> str:
    """Return the reply's answer, even from a record whose text still holds the reasoning."""
    return split_reasoning(reply.text)[1] if reply.reasoning_text is None else reply.text


def separate_reasoning(reply: Reply) -> Reply:
    """Move a `<think>` block out of the reply's text."""
    reasoning, answer = split_reasoning(reply.text)
    if answer == reply.text:
        return reply
    if reasoning and reply.tool_calls:
        sent_back = FrozenDict({**(reply.reasoning or {}), INLINE_REASONING: reasoning})
        reply = replace(reply, reasoning=sent_back)
    return replace(reply, text=answer, reasoning_text=(reply.reasoning_text or "") + reasoning)
