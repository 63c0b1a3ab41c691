"""Analysed texts in memory, as arrays that only grow. A text is known by its place in them."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ctxflow.search.analysis import Analysis
from ctxflow.search.columns import Array, Column, Labels
from ctxflow.search.terms import terms
from ctxflow.search.vectors import Vectors

_FEW = 8


@dataclass(slots=True)
class Passage:
    analysis: Analysis
    thread: Hashable
    """Passages of one thread, such as a session, lend each other their words."""
    speaker: str | None = None
    moment: float = 0.0
    day: int = 0
    """The ordinal of the day on which it was said, or 0."""
    is_fact: bool = False


class Corpus:
    def __init__(self) -> None:
        self.threads, self.speakers = Labels(), Labels()
        self.moments = Column(np.float64)
        self.days, self.lengths = Column(np.int32), Column(np.int32)
        self.asks, self.is_latin, self.is_fact = (Column(np.bool_) for _ in range(3))
        self.periods, self.period_owners = Column(np.int32, 2), Column(np.int64)
        self.vectors: dict[str, Vectors] = {}
        self.order: Array = np.zeros(0, np.int64)
        """The places, thread by thread in order of time."""
        # Sorted runs of term << 32 | place. New texts join the second, which is kept short.
        self._postings = [np.zeros(0, np.uint64), np.zeros(0, np.uint64)]

    def __len__(self) -> int:
        return len(self.days.values)

    def extend(self, passages: Sequence[Passage]) -> None:
        places = np.arange(len(self), len(self) + len(passages))
        found = [passage.analysis for passage in passages]
        lengths = [len(each.terms) // 4 for each in found]
        self.threads.add(passage.thread for passage in passages)
        self.speakers.add(passage.speaker for passage in passages)
        self.moments.extend([passage.moment for passage in passages])
        self.days.extend([passage.day for passage in passages])
        self.is_fact.extend([passage.is_fact for passage in passages])
        self.lengths.extend(lengths)
        self.asks.extend([each.asks for each in found])
        self.is_latin.extend([each.is_latin for each in found])
        self.periods.extend(_numbers(each.periods for each in found).reshape(-1, 2))
        self.period_owners.extend(np.repeat(places, [len(each.periods) // 8 for each in found]))
        self._arrange(places)
        codes = _numbers(each.terms for each in found).astype(np.uint64)
        self._post(codes << np.uint64(32) | np.repeat(places, lengths).astype(np.uint64))

    def _arrange(self, places: Array) -> None:
        threads, moments = self.threads.values, self.moments.values
        if len(places) > _FEW:
            self.order = np.lexsort((moments, threads))
            return
        for place in places:
            start, end = threads[self.order].searchsorted([threads[place], threads[place] + 1])
            later = moments[self.order[start:end]].searchsorted(moments[place], "right")
            self.order = np.insert(self.order, start + later, place)

    def _post(self, postings: Array) -> None:
        old, new = self._postings[0], np.concatenate([self._postings[1], postings])
        if len(new) > len(old) // 16:
            self._postings = [np.sort(np.concatenate([old, new])), np.zeros(0, np.uint64)]
        else:
            self._postings = [old, np.sort(new)]

    def occurrences(self, code: int) -> tuple[Array, Array]:
        """The places of the texts that have a term, and how often each has it."""
        bounds = np.array([code << 32, code << 32 | 0xFFFFFFFF], np.uint64)
        found = np.concatenate([run[slice(*run.searchsorted(bounds))] for run in self._postings])
        return np.unique((found & np.uint64(0xFFFFFFFF)).astype(np.int64), return_counts=True)

    def add_vectors(self, model: str, places: Sequence[int] | Array, rows: Array) -> None:
        self.vectors.setdefault(model, Vectors(rows.shape[1])).extend(places, rows)

    @property
    def size_in_bytes(self) -> int:
        arrays = (*self._postings, *(each.rows.values for each in self.vectors.values()))
        return 100 * len(self) + sum(array.nbytes for array in arrays)


def _numbers(packed: Iterable[bytes]) -> Array:
    return np.frombuffer(b"".join(packed), "<u4")


class Selection:
    """The texts that one reader may see, thread by thread in order of time.

    Every statistic of a search is taken from these alone, so the rest cannot sway it.
    """

    def __init__(self, corpus: Corpus, visible: Array | None = None) -> None:
        self.corpus = corpus
        self.places = corpus.order if visible is None else corpus.order[visible[corpus.order]]
        threads = self.of(corpus.threads)
        self.threads = np.cumsum(np.diff(threads, prepend=threads[:1]) != 0)
        self.positions = np.full(len(corpus), -1)
        """For each place in the corpus, where it is in this selection, or -1."""
        self.positions[self.places] = np.arange(len(self.places))
        self.lengths, self.days = self.of(corpus.lengths), self.of(corpus.days)
        self.follows_question = self.from_previous(self.of(corpus.asks))
        self.speakers, self.moments = self.of(corpus.speakers), self.of(corpus.moments)
        self.is_fact = self.of(corpus.is_fact)
        names, heard = list(corpus.speakers.numbers), np.flatnonzero(np.bincount(self.speakers))
        self.speaker_terms = {names[n]: frozenset(terms(names[n])) for n in heard if names[n]}

    def __len__(self) -> int:
        return len(self.places)

    def of(self, column: Column) -> Array:
        selected: Array = column.values[self.places]
        return selected

    def from_previous(self, values: Array) -> Array:
        """For each text, the value of the one before it in its thread."""
        moved = np.zeros_like(values)
        moved[1:] = values[:-1] * (self.threads[1:] == self.threads[:-1])
        return moved
