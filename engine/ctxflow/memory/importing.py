"""Puts the records of an import into the store."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ctxflow.memory.import_format import MemoryLine, Record, import_error
from ctxflow.search.analysis import Analysis
from ctxflow.store import entries, facts, inputs, notes, summaries, tool_uses, turns, users
from ctxflow.store.connection import Connection, Database
from ctxflow.store.types import Note, Reader, ToolUse, Turn, Version


@dataclass(frozen=True, slots=True)
class LiveTurns:
    """The extra options for storing turns that are given to a flow as they happen."""

    since: Version
    """The version when they arrived. They are skipped if their session was deleted after it."""
    untimed: Collection[str]
    """The ids of turns that came with no time. They always follow the session's last turn."""
    queue: Callable[[Connection, list[Turn]], None]
    """A function that queues the background jobs for the added turns."""


def store(
    database: Database,
    user: str,
    records: Sequence[tuple[str, Record]],
    live: LiveTurns | None = None,
) -> dict[str, int]:
    """Store all of the records or none, and return how many were `added` or already `known`."""
    added, problems = 0, []
    with database.reading() as db:
        given = (each for _, each in records if isinstance(each, Turn))
        new = [each for each in given if not turns.by_id(db, user, each.session, each.id)]
    analyses = {id(each): entries.analyse_turn(each) for each in new}
    with database.writing() as db:
        importing = _Import(db, user, analyses)
        for location, record in sorted(records, key=lambda each: isinstance(each[1], MemoryLine)):
            try:
                if live and isinstance(record, Turn):
                    added += importing.add_live(record, live)
                else:
                    added += importing.add(record)
            except ValueError as error:
                problems.append(f"{location}: error: {error}")
        if problems:
            raise import_error(problems)
        if added:
            importing.finish()
            if live:
                live.queue(db, importing.turns)
    return {"added": added, "known": len(records) - added}


class _Import:
    def __init__(self, db: Connection, user: str, analyses: Mapping[int, Analysis | None]) -> None:
        self._db = db
        self._analyses = analyses
        self._user = user
        self._latest: dict[str, float | None] = {}
        self._reordered: set[str] = set()
        self.turns: list[Turn] = []
        self._memories: dict[str, tuple[int, MemoryLine]] = {}

    @cached_property
    def _known_facts(self) -> dict[tuple[int, str], int]:
        return {
            (f.source.seq, f.text): f.seq for f in facts.select_all(self._db, Reader(self._user))
        }

    def add_live(self, turn: Turn, live: LiveTurns) -> bool:
        if users.was_deleted(self._db, self._user, turn.session, live.since):
            return False
        analysis = self._analyses.get(id(turn))
        if turn.id in live.untimed:
            latest = turns.latest_moment(self._db, self._user, turn.session)
            turn = replace(turn, moment=max(turn.moment, latest or 0))
        return self._turn(turn, analysis)

    def add(self, record: Record) -> bool:
        """Store a record. Return False if it is already stored."""
        if isinstance(record, Turn):
            return self._turn(record, self._analyses.get(id(record)))
        if isinstance(record, Note):
            return notes.put_if_newer(self._db, self._user, record)
        if isinstance(record, MemoryLine):
            return self._memory(record)
        if isinstance(record, ToolUse):
            return tool_uses.add(self._db, self._user, record)
        remembered, content = record
        known = inputs.select_all(self._db, Reader(self._user, remembered.session))
        if any(
            (each.name, each.audience) == (remembered.name, remembered.audience) for each in known
        ):
            return False
        inputs.put(self._db, self._user, remembered, content)
        return True

    def _turn(self, turn: Turn, analysis: Analysis | None) -> bool:
        db, user = self._db, self._user
        if known := turns.by_id(db, user, turn.session, turn.id):
            if (known.role, known.content) != (turn.role, turn.content):
                raise ValueError(
                    f"the session `{turn.session}` has another turn with the id `{turn.id}`; "
                    "give this one an id of its own"
                )
            return False
        if turn.session not in self._latest:
            self._latest[turn.session] = turns.latest_moment(db, user, turn.session)
        if (latest := self._latest[turn.session]) is not None and turn.moment < latest:
            self._reordered.add(turn.session)
        self.turns.append(turns.add(db, user, turn))
        entries.add(db, user, self.turns[-1], analysis or entries.analyse_turn(turn))
        return True

    def _memory(self, line: MemoryLine) -> bool:
        source = turns.by_id(self._db, self._user, line.session, line.turn)
        if source is None:
            raise ValueError(f"this memory is from the turn `{line.turn}`, which is not there")
        key = (source.seq, line.text)
        is_new = key not in self._known_facts
        if is_new:
            self._known_facts[key] = facts.add(
                self._db, self._user, source, line.audience, line.text
            )
        self._memories[line.id] = self._known_facts[key], line
        return is_new

    def finish(self) -> None:
        superseded = set(facts.superseded(self._db, self._user) if self._memories else ())
        for seq, line in self._memories.values():
            successor = self._memories.get(line.superseded_by or "")
            if successor and successor[0] != seq and seq not in superseded:
                facts.supersede(self._db, seq, successor[0])
            for other in filter(None, map(self._memories.get, line.related)):
                facts.link(self._db, seq, other[0])
        # The session's summary would miss the turns that were inserted before its end.
        for session in self._reordered:
            summaries.drop(self._db, self._user, session)
        users.advance(self._db, self._user, generation=bool(self._reordered))
