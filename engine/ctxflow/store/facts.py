"""Long-term memories, the links between them, and which supersedes which."""

from collections.abc import Iterable
from typing import Any

from ctxflow.search.analysis import analyse
from ctxflow.store import entries, turns, users
from ctxflow.store.database import Connection
from ctxflow.store.types import Audience, Fact, Reader, Turn, storable


def add(db: Connection, user: str, source: Turn, audience: Audience, text: str) -> int:
    text = storable(text)
    ((seq,),) = db.execute(
        "INSERT INTO memories VALUES (NULL, ?, ?, ?, ?, ?, NULL, ?) RETURNING seq",
        [source.seq, user, audience.agent, audience.client, audience.public, text],
    )
    entries.add(db, user, source, analyse(text, source.day), seq)
    return int(seq)


def supersede(db: Connection, old: int, new: int) -> None:
    db.execute("UPDATE memories SET superseded_by = ? WHERE seq = ?", [new, old])


def link(db: Connection, one: int, other: int) -> None:
    db.executemany(
        "INSERT INTO links VALUES (?, ?) ON CONFLICT DO NOTHING", [(one, other), (other, one)]
    )


def numbered(db: Connection, seqs: Iterable[int]) -> list[Fact]:
    return [fact for seq in seqs for fact in _select(db, "m.seq = :seq", {"seq": seq})]


def every(db: Connection, reader: Reader) -> list[Fact]:
    """Superseded ones too. With a session, those that were learnt in it."""
    where = "m.user = :user AND (:session IS NULL OR t.session = :session) ORDER BY t.moment, m.seq"
    return _select(db, where, vars(reader))


def of_turn(db: Connection, turn: int, agent: str) -> set[int]:
    query = "SELECT seq FROM memories WHERE turn = ? AND agent = ?"
    return {seq for (seq,) in db.execute(query, [turn, agent])}


def superseded(db: Connection, user: str) -> list[int]:
    query = "SELECT seq FROM memories WHERE user = ? AND superseded_by IS NOT NULL"
    return [seq for (seq,) in db.execute(query, [user])]


def drop(db: Connection, user: str, doomed: set[int]) -> None:
    """A fact that one of these superseded passes to the next in line, or is current again."""
    if not doomed:
        return
    users.advance(db, user, generation=True)
    query = "SELECT seq, superseded_by FROM memories WHERE user = ? AND superseded_by IS NOT NULL"
    successors = dict(db.execute(query, [user]).fetchall())
    for seq in successors.keys() - doomed:
        heir, passed = successors[seq], set()
        while heir in doomed:
            passed.add(heir)
            heir = None if successors.get(heir) in passed else successors.get(heir)
        if passed:
            db.execute("UPDATE memories SET superseded_by = ? WHERE seq = ?", [heir, seq])
    db.executemany("DELETE FROM memories WHERE seq = ?", [(seq,) for seq in doomed])


def _select(db: Connection, where: str, values: dict[str, Any]) -> list[Fact]:
    found = []
    for seq, text, turn, agent, client, public, successor in db.execute(
        "SELECT m.seq, m.text, m.turn, m.agent, m.client, m.public, m.superseded_by"
        f" FROM memories m JOIN turns t ON t.seq = m.turn WHERE {where}",
        values,
    ):
        source = turns.numbered(db, turn)
        assert source is not None
        links = db.execute("SELECT other FROM links WHERE memory = ? ORDER BY other", [seq])
        related = tuple(other for (other,) in links)
        found.append(
            Fact(seq, text, source, Audience(agent, client, bool(public)), successor, related)
        )
    return found
