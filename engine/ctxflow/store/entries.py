"""The search index. Entries are written together with their texts; vectors follow later."""

from collections.abc import Iterable
from datetime import date
from typing import NamedTuple

from ctxflow.search.analysis import Analysis, analyse
from ctxflow.store.connection import Connection, insert, listed
from ctxflow.store.types import Turn


class Entry(NamedTuple):
    seq: int
    turn: int
    memory: int
    """0 for a turn's own entry."""
    session: str
    speaker: str | None
    moment: float
    day: int
    agent: str
    client: str
    public: bool
    terms: bytes
    periods: bytes
    asks: bool
    is_latin: bool


def analysed(turn: Turn) -> Analysis | None:
    """None for a turn that is not searched. With many turns, do this before taking the lock."""
    return analyse_text(turn.content, turn.day) if turn.role in ("user", "assistant") else None


def analyse_text(text: str, day: date) -> Analysis | None:
    return analyse(text, day) if text.strip() else None


def add(
    db: Connection, user: str, turn: Turn, found: Analysis | None, memory: int | None = None
) -> None:
    if found:
        row = {"user": user, "turn": turn.seq, "memory": memory, "day": turn.day.toordinal()}
        analysis = {name: getattr(found, name) for name in ("asks", "is_latin", "periods", "terms")}
        insert(db, "entries", row | analysis)


def after(db: Connection, user: str, seq: int) -> list[Entry]:
    rows = db.execute(
        """SELECT e.seq, e.turn, coalesce(e.memory, 0), t.session, t.name, t.moment, e.day,
                  coalesce(m.agent, t.agent), coalesce(m.client, t.client),
                  coalesce(m.public, t.public), e.terms, e.periods, e.asks, e.is_latin
           FROM entries e JOIN turns t ON t.seq = e.turn LEFT JOIN memories m ON m.seq = e.memory
           WHERE e.user = $user AND e.seq > $seq ORDER BY e.seq""",
        {"user": user, "seq": seq},
    )
    return list(map(Entry._make, rows))


def texts(db: Connection, seqs: Iterable[int]) -> dict[int, str]:
    wanted = [int(seq) for seq in seqs]
    placeholders, values = listed("seq", wanted)
    query = f"""SELECT e.seq, coalesce(m.text, t.content) FROM entries e
        JOIN turns t ON t.seq = e.turn LEFT JOIN memories m ON m.seq = e.memory
        WHERE e.seq IN ({placeholders})"""
    found = dict(db.execute(query, values).fetchall()) if wanted else {}
    return {seq: found[seq] for seq in wanted if seq in found}


def add_vectors(
    db: Connection, user: str, model: str, vectors: Iterable[tuple[int, bytes]]
) -> None:
    """Those of entries that have been deleted meanwhile are passed over."""
    db.executemany(
        'INSERT INTO vectors (entry, "user", model, vector) SELECT seq, $user, $model, $vector'
        " FROM entries WHERE seq = $seq ON CONFLICT DO NOTHING",
        [{"user": user, "model": model, "vector": vector, "seq": seq} for seq, vector in vectors],
    )


def vectors_after(db: Connection, user: str, model: str, seq: int) -> list[tuple[int, int, bytes]]:
    """Each vector's own number, its entry's, and itself."""
    query = 'SELECT seq, entry, vector FROM vectors WHERE "user" = $user AND model = $model'
    values = {"user": user, "model": model, "seq": seq}
    return db.execute(f"{query} AND seq > $seq ORDER BY seq", values).fetchall()


def drop(db: Connection, user: str, session: str | None) -> None:
    db.execute(
        "DELETE FROM entries WHERE turn IN (SELECT seq FROM turns"
        ' WHERE "user" = $user AND ($session IS NULL OR session = $session))',
        {"user": user, "session": session},
    )
