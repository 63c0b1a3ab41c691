"""What a query asks for: words, days and speakers."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from ctxflow.search.periods import Period, periods
from ctxflow.search.terms import code_of, terms

_LONGEST = 4000
# A date or a speaker's name is matched as such, so as a word it counts for little.
_SPENT = 0.15
_ASKS_WHEN = re.compile(
    r"^\W*when\b|how long|(what|which) (year|month|week|date|day)|"
    r"什么时候|何时|哪[一]?[天年]|几月|多久"
)


@dataclass(frozen=True, slots=True)
class Query:
    text: str
    now: datetime
    weights: Mapping[int, float]
    """By the code of each term."""
    periods: tuple[Period, ...]
    speakers: tuple[str, ...]
    asks_when: bool
    has_topic: bool
    """It has words besides its days and speakers."""

    @property
    def in_first_person(self) -> str:
        """People say "I", not their own name, and an embedding takes a name for the topic."""
        text = self.text
        for name in filter(str.isascii, self.speakers):
            mention = rf"\b{re.escape(name)}(['’]s)?\b"
            text = re.sub(mention, lambda m: "my" if m[1] else "I", text, flags=re.IGNORECASE)
        return text


def read_query(text: str, now: datetime, speakers: Mapping[str, frozenset[str]] | None) -> Query:
    """`speakers` has the terms of each one's name. It is None if the texts were not spoken."""
    if len(text) > _LONGEST:  # The question is at one end of a pasted document.
        text = f"{text[: _LONGEST // 2]}\n{text[-_LONGEST // 2 :]}"
    rest = lowered = unicodedata.normalize("NFKC", text).lower()
    found = () if speakers is None else tuple(periods(text, now.date()))
    for period in found:
        rest = rest.replace(period.words, " ")
    topic = set(terms(rest))
    named = {name: own for name, own in (speakers or {}).items() if own and own <= topic}
    topic = topic.difference(*named.values())
    weights = {code_of(term): 1.0 if term in topic else _SPENT for term in (*terms(text), *topic)}
    asks_when = speakers is not None and bool(_ASKS_WHEN.search(lowered))
    return Query(text, now, weights, found, tuple(named), asks_when, bool(topic))
