"""Has a model extract facts from a turn, and stores them among the known facts."""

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
_MAX_FACT_CHARACTERS = 500
_MAX_FACTS = 10
_GENERIC_TERMS = frozenset(terms("user 用户"))


@dataclass(frozen=True, slots=True)
class Extraction:
    """The extraction of facts from one turn: its prompt, and how the reply is read and saved."""

    user: str
    turn: Turn
    audience: Audience
    known: Sequence[Fact]
    question_before: str
    """The assistant's preceding question, without which a short answer means nothing."""

    def system(self, what_to_keep: str | None) -> str:
        return f"{what_to_keep or WHAT_TO_KEEP}\n{_HOW_TO_REPLY}"

    def prompt(self) -> str:
        known = "\n".join(f"{number}. {fact.text}" for number, fact in enumerate(self.known, 1))
        before = f"The assistant had said: {self.question_before}\n" if self.question_before else ""
        message = self.turn.content[:_SHOWN_CHARACTERS]
        return f"Known facts:\n{known or '(none)'}\n{before}Message: {message}"

    def read(self, reply: str) -> list[dict[str, Any]]:
        """Parse the new facts: each one's `text`, and those it `replaces` or is `related` to."""
        message_topic = _topic(f"{self.question_before}\n{self.turn.content}")
        found: dict[str, dict[str, Any]] = {}
        for item in _items(reply)[:_MAX_FACTS]:
            text = " ".join(item["text"].split())[:_MAX_FACT_CHARACTERS]
            if not _topic(text) & message_topic:
                warn("left out a fact that has no word in common with the user's message")
                continue
            others = {key: self._seqs_of(item.get(key)) for key in ("replaces", "related")}
            # A repeated fact is stored again, so that it survives if its first turn is deleted.
            others["replaces"] += [
                f.seq for f in self.known if f.text.casefold() == text.casefold()
            ]
            found.setdefault(text.casefold(), {"text": text, **others})
        return list(found.values())

    def _seqs_of(self, numbers: object) -> list[int]:
        """Turn the numbers that the prompt gave the known facts into their `seq`."""
        written = {str(each) for each in (numbers if isinstance(numbers, list) else [numbers])}
        return [fact.seq for number, fact in enumerate(self.known, 1) if str(number) in written]

    def save(self, db: Connection, found: Sequence[dict[str, Any]]) -> None:
        """Store the facts in place of the turn's earlier ones.

        Facts that share a word are linked.
        """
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
    """Gather what an extraction needs, or return None if the turn is deleted or not visible.

    A fact is never visible more widely than its turn.
    """
    assert reader.agent is not None
    with store.reading() as db:
        turn = turns.by_seq(db, seq)
        if turn is None or not reader.sees(turn.audience):
            return None
        audience = Audience(reader.agent, turn.audience.client, public and turn.audience.public)
        earlier = {
            fact.seq: fact
            for fact in facts.select_all(db, Reader(reader.user))
            if (fact.source.moment, fact.source.seq) < (turn.moment, turn.seq)
        }
        known = [  # These are the facts that were current at the time of the turn.
            fact
            for fact in earlier.values()
            if fact.superseded_by not in earlier and _same_readers(fact.audience, audience)
        ]
        before = turns.history(db, reader, seq - 1, last=1)
    if len(known) > _SHOWN_FACTS:
        hits = search_texts(turn.content, [fact.text for fact in known], _SHOWN_FACTS - 5)
        known = [known[at] for at in sorted({*dict(hits), *range(len(known))[-5:]})]
    previous = next(
        (t for t in before if t.role == "assistant" and t.audience == turn.audience), None
    )
    question = (
        previous.content[-300:] if previous and re.search(r"[?？]\s*$", previous.content) else ""
    )
    return Extraction(reader.user, turn, audience, known, question)


def _same_readers(one: Audience, other: Audience) -> bool:
    """Return whether two audiences are the same in effect.

    Only such facts are compared, or a private fact could supersede a public one or leak into it.
    """
    return one == other or (one.public and other.public and one.client == other.client)


def _topic(text: str) -> frozenset[str]:
    return frozenset(terms(text.replace("用户", " "))) - _GENERIC_TERMS


def _overlap(one: frozenset[str], other: frozenset[str]) -> bool:
    """Return whether two topics share a term. A single Chinese character does not count."""
    return any(len(term) > 1 for term in one & other)


def _items(reply: str) -> list[dict[str, Any]]:
    found, problems = read_json(reply, _LENIENT)
    if not problems:
        return [{"text": item} if isinstance(item, str) else item for item in found["facts"]]
    raise ProducerError(
        "the model's reply was not the JSON that was asked for; "
        "choose a stronger one as `memory: {model: ...}`"
    )
