"""Builds a summary from the conversation's own sentences, without a model."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ctxflow_plugins.documents.passages import passages, sentences
from ctxflow_plugins.summaries.transcripts import Exchange

_MAX_SENTENCE_BYTES = 300
_WORD = re.compile(r"[\u3040-\u9fff]|\w+")
_FIRST_PERSON = re.compile(r"\b(i|my|we|our)\b|我", re.IGNORECASE)
_NAME_OR_NUMBER = re.compile(r"\d|(?<=[a-z,] )[A-Z][a-z]")


@dataclass(frozen=True)
class _Line:
    order: int
    text: str
    words: frozenset[str]
    weight: float


def extract(
    summary: str, exchanges: Iterable[Exchange], room: int, count: Callable[[str], int]
) -> str:
    """Return the most informative lines of the summary and the exchanges, in their order.

    The lines are chosen for what they say per word, until they fill `room` tokens.
    """
    texts = dict.fromkeys([*summary.splitlines(), *_sentences(exchanges)])
    lines = [_line(order, text) for order, text in enumerate(texts)]
    line_counts = Counter(word for line in lines for word in line.words)

    def score(line: _Line) -> float:
        rarity = sum(math.log(1 + len(lines) / line_counts[word]) for word in line.words)
        recency = 1 + 0.2 * line.order / len(lines)
        return line.weight * recency * rarity / (len(line.words) + 4)

    chosen: list[_Line] = []
    covered: set[str] = set()
    for line in sorted(lines, key=score, reverse=True):
        new_words = line.words - covered
        adds_something = len(new_words) * 4 > len(line.words) or _NAME_OR_NUMBER.search(line.text)
        if new_words and adds_something and (cost := count(line.text) + 1) <= room:
            chosen.append(line)
            covered |= line.words
            room -= cost
    return "\n".join(line.text for line in sorted(chosen, key=lambda line: line.order))


def _sentences(exchanges: Iterable[Exchange]) -> Iterable[str]:
    for message, *_results in exchanges:
        for sentence in sentences(message["content"]):
            for piece in passages(sentence, _MAX_SENTENCE_BYTES)[:1]:
                name = f" ({message['name']})" if message.get("name") else ""
                yield f"{message['role']}{name}: {' '.join(piece.split())}"


def _line(order: int, text: str) -> _Line:
    """Weight a line. What users say about themselves, and names and numbers, matter most."""
    body = text.partition(": ")[2]
    weight = 2.0 if text.startswith("user") else 1.0
    if _FIRST_PERSON.search(body) and text.startswith("user"):
        weight *= 1.5
    if _NAME_OR_NUMBER.search(body):
        weight *= 1.3
    if body.endswith(("?", "？")):
        weight *= 0.6
    return _Line(order, text, frozenset(_WORD.findall(body.lower())), weight)
