"""Having a model find facts in a turn, and filing them among those that are known."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jsonschema import Draft202012Validator

from ctxflow.errors import ProducerError
from ctxflow.memory.texts import search_texts
from ctxflow.plugins.call import warn
from ctxflow.replies.json_data import read_json
from ctxflow.search.terms import terms
from ctxflow.store import facts, turns
from ctxflow.store.connection import Connection, Database
from ctxflow.store.types import Audience, Fact, Reader, Turn

WHAT_TO_KEEP = (
    "You keep a long-term memory of a user. From their message, note what they say about "
    "themselves that will still matter in another conversation: who they are, what they like or "
    "need, their people, their work, their plans. Questions and small talk hold no facts."
)
_HOW_TO_REPLY = """\
Write each fact as one short sentence, in the language of the message.
Reply with JSON alone. `replaces` has the numbers of known facts that it corrects or repeats,
and `related` those of known facts on the same subject.

Known facts:
1. The user drives a van.
2. The user plays the cello.
Message: I sold the van, so I ride a scooter now.
{"facts": [{"text": "The user rides a scooter.", "replaces": [1], "related": []}]}

Known facts:
(none)
Message: Thanks! How tall is a giraffe?
{"facts": []}"""

_NUMBERS = {"type": "array", "items": {"type": "integer"}, "maxItems": 5}
_FACT = {
    "type": "object",
    "properties": {"text": {"type": "string"}, "replaces": _NUMBERS, "related": _NUMBERS},
    "required": ["text", "replaces", "related"],
    "additionalProperties": False,
}
FACTS_SCHEMA = {
    "type": "object",
    "properties": {"facts": {"type": "array", "items": _FACT, "maxItems": 10}},
    "required": ["facts"],
    "additionalProperties": False,
}

# Models that cannot be held to that schema often leave parts of it out.
_ANY_FACT = {
    "type": ["string", "object"],
    "properties": {"text": {"type": "string"}},
    "required": ["text"],
}
_LENIENT = Draft202012Validator(
    {
        **FACTS_SCHEMA,
        "properties": {"facts": {"type": "array", "items": _ANY_FACT}},
        "additionalProperties": True,
    }
)

_SHOWN_FACTS = 20
_SHOWN_CHARACTERS = 4000
_LONGEST_FACT = 500
_MOST_FACTS = 10
_SAYS_NOTHING = frozenset(terms("user 用户"))


@dataclass(frozen=True, slots=True)
class Extraction:
    user: str
    turn: Turn
    audience: Audience
    known: Sequence[Fact]
    asked: str
    """What the assistant had said just before, without which a short answer means nothing."""

    def system(self, what_to_keep: str | None) -> str:
        return f"{what_to_keep or WHAT_TO_KEEP}\n{_HOW_TO_REPLY}"

    def prompt(self) -> str:
        known = "\n".join(f"{number}. {fact.text}" for number, fact in enumerate(self.known, 1))
        before = f"The assistant had said: {self.asked}\n" if self.asked else ""
        message = self.turn.content[:_SHOWN_CHARACTERS]
        return f"Known facts:\n{known or '(none)'}\n{before}Message: {message}"

    def read(self, reply: str) -> list[dict[str, Any]]:
        """The new facts: each one's `text`, and the facts it `replaces` and is `related` to."""
        said = _topic(f"{self.asked}\n{self.turn.content}")
        found: dict[str, dict[str, Any]] = {}
        for item in _items(reply)[:_MOST_FACTS]:
            text = " ".join(item["text"].split())[:_LONGEST_FACT]
            if not _topic(text) & said:
                warn("left out a fact that has no word in common with the user's message")
                continue
            others = {key: self._meant(item.get(key)) for key in ("replaces", "related")}
            # A fact that is said again is kept again, so that it outlives its first source.
            others["replaces"] += [
                f.seq for f in self.known if f.text.casefold() == text.casefold()
            ]
            found.setdefault(text.casefold(), {"text": text, **others})
        return list(found.values())

    def _meant(self, numbers: object) -> list[int]:
        written = {str(each) for each in (numbers if isinstance(numbers, list) else [numbers])}
        return [fact.seq for number, fact in enumerate(self.known, 1) if str(number) in written]

    def file(self, db: Connection, found: Sequence[dict[str, Any]]) -> None:
        """Facts are also linked if they share a word."""
        facts.drop(db, self.user, facts.of_turn(db, self.turn.seq, self.audience.agent))
        topics = {fact.seq: _topic(fact.text) for fact in self.known}
        for item in found:
            seq = facts.add(db, self.user, self.turn, self.audience, item["text"])
            for old in item["replaces"]:
                facts.supersede(db, old, seq)
            topic = _topic(item["text"])
            alike = {other for other, words in topics.items() if _overlap(topic, words)}
            for other in {*item["related"], *alike} - set(item["replaces"]):
                facts.link(db, seq, other)
            topics[seq] = topic


def begin_extraction(
    store: Database, reader: Reader, seq: int, *, public: bool
) -> Extraction | None:
    """None if the turn is gone. A fact is never seen more widely than its turn."""
    assert reader.agent is not None
    with store.reading() as db:
        turn = turns.numbered(db, seq)
        if turn is None or not reader.sees(turn.audience):
            return None
        audience = Audience(reader.agent, turn.audience.client, public and turn.audience.public)
        earlier = {
            fact.seq: fact
            for fact in facts.every(db, Reader(reader.user))
            if (fact.source.moment, fact.source.seq) < (turn.moment, turn.seq)
        }
        known = [  # as they stood when the turn was said
            fact
            for fact in earlier.values()
            if fact.superseded_by not in earlier and _same_readers(fact.audience, audience)
        ]
        before = turns.history(db, reader, seq - 1, last=1)
    if len(known) > _SHOWN_FACTS:
        hits = search_texts(turn.content, [fact.text for fact in known], _SHOWN_FACTS - 5)
        known = [known[at] for at in sorted({*dict(hits), *range(len(known))[-5:]})]
    asked = next((t for t in before if t.role == "assistant" and t.audience == turn.audience), None)
    question = asked.content[-300:] if asked and re.search(r"[?？]\s*$", asked.content) else ""
    return Extraction(reader.user, turn, audience, known, question)


def _same_readers(one: Audience, other: Audience) -> bool:
    """Otherwise a private fact could hide a public one, or find its way into one."""
    return one == other or (one.public and other.public and one.client == other.client)


def _topic(text: str) -> frozenset[str]:
    return frozenset(terms(text.replace("用户", " "))) - _SAYS_NOTHING


def _overlap(one: frozenset[str], other: frozenset[str]) -> bool:
    """One Chinese character in common means little."""
    return any(len(term) > 1 for term in one & other)


def _items(reply: str) -> list[dict[str, Any]]:
    found, faults = read_json(reply, _LENIENT)
    if not faults:
        return [{"text": item} if isinstance(item, str) else item for item in found["facts"]]
    raise ProducerError(
        "the model's reply was not the JSON that was asked for; "
        "choose a stronger one as `memory: {model: ...}`"
    )
