"""Parses a query into its terms, dates and speakers."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from ctxflow.search.periods import Period, periods
from ctxflow.search.terms import code_of, terms

_MAX_CHARACTERS = 4000
# Dates and speakers' names are scored separately, so as plain terms they count for little.
_NON_TOPIC_WEIGHT = 0.15
_ASKS_WHEN = re.compile(
    r"^\W*when\b|how long|(what|which) (year|month|week|date|day)|"
    r"什么时候|何时|哪[一]?[天年]|几月|多久"
)


@dataclass(frozen=True, slots=True)
class Query:
    text: str
    now: datetime
    weights: Mapping[int, float]
    """The weight of each term, by its code."""
    periods: tuple[Period, ...]
    speakers: tuple[str, ...]
    asks_when: bool
    has_topic: bool
    """Whether the query has words besides its dates and speakers."""

    @property
    def in_first_person(self) -> str:
        """The text with speakers' names replaced by "I" or "my", for embedding.

        People say "I" and not their own name, and an embedding would take a name for the topic.
        """
        text = self.text
        for name in filter(str.isascii, self.speakers):
            mention = rf"\b{re.escape(name)}(['’]s)?\b"
            text = re.sub(mention, lambda m: "my" if m[1] else "I", text, flags=re.IGNORECASE)
        return text


def read_query(text: str, now: datetime, speakers: Mapping[str, frozenset[str]] | None) -> Query:
    """Parse a query.

    `speakers` maps each speaker's name to its terms. It is None if the texts are not turns.
    """
    # If a document was pasted in, the question is at its start or its end.
    if len(text) > _MAX_CHARACTERS:
        text = f"{text[: _MAX_CHARACTERS // 2]}\n{text[-_MAX_CHARACTERS // 2 :]}"
    rest = lowered = unicodedata.normalize("NFKC", text).lower()
    found = () if speakers is None else tuple(periods(text, now.date()))
    for period in found:
        rest = rest.replace(period.words, " ")
    topic = set(terms(rest))
    named = {name: own for name, own in (speakers or {}).items() if own and own <= topic}
    topic = topic.difference(*named.values())
    weights = {
        code_of(term): 1.0 if term in topic else _NON_TOPIC_WEIGHT
        for term in (*terms(text), *topic)
    }
    asks_when = speakers is not None and bool(_ASKS_WHEN.search(lowered))
    return Query(text, now, weights, found, tuple(named), asks_when, bool(topic))
