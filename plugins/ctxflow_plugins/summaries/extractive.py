"""A summary made of the conversation's own sentences, with no model."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ctxflow_plugins.documents.passages import passages, sentences
from ctxflow_plugins.summaries.transcripts import Exchange

_LONGEST_BYTES = 300
_WORD = re.compile(r"[\u3040-\u9fff]|\w+")
_ABOUT_ONESELF = re.compile(r"\b(i|my|we|our)\b|我", re.IGNORECASE)
_PARTICULAR = re.compile(r"\d|(?<=[a-z,] )[A-Z][a-z]")


@dataclass(frozen=True)
class _Line:
    order: int
    text: str
    words: frozenset[str]
    weight: float


def extract(
    summary: str, exchanges: Iterable[Exchange], room: int, count: Callable[[str], int]
) -> str:
    """The lines, old and new, that say most for their length, in their order."""
    texts = dict.fromkeys([*summary.splitlines(), *_sentences(exchanges)])
    lines = [_line(order, text) for order, text in enumerate(texts)]
    having = Counter(word for line in lines for word in line.words)

    def worth(line: _Line) -> float:
        rarity = sum(math.log(1 + len(lines) / having[word]) for word in line.words)
        lateness = 1 + 0.2 * line.order / len(lines)
        return line.weight * lateness * rarity / (len(line.words) + 4)

    chosen: list[_Line] = []
    said: set[str] = set()
    for line in sorted(lines, key=worth, reverse=True):
        adds_something = len(line.words - said) * 4 > len(line.words) or _PARTICULAR.search(
            line.text
        )
        if line.words - said and adds_something and (cost := count(line.text) + 1) <= room:
            chosen.append(line)
            said |= line.words
            room -= cost
    return "\n".join(line.text for line in sorted(chosen, key=lambda line: line.order))


def _sentences(exchanges: Iterable[Exchange]) -> Iterable[str]:
    for message, *_results in exchanges:
        for sentence in sentences(message["content"]):
            for piece in passages(sentence, _LONGEST_BYTES)[:1]:
                name = f" ({message['name']})" if message.get("name") else ""
                yield f"{message['role']}{name}: {' '.join(piece.split())}"


def _line(order: int, text: str) -> _Line:
    """What users state about themselves, and names and numbers, are hardest to do without."""
    body = text.partition(": ")[2]
    weight = 2.0 if text.startswith("user") else 1.0
    weight *= 1.5 if _ABOUT_ONESELF.search(body) and text.startswith("user") else 1
    weight *= 1.3 if _PARTICULAR.search(body) else 1
    weight *= 0.6 if body.endswith(("?", "？")) else 1
    return _Line(order, text, frozenset(_WORD.findall(body.lower())), weight)
