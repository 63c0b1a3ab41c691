"""Values that steps have published."""

import json
from datetime import datetime

from ctxflow.store.database import Connection
from ctxflow.store.types import VISIBLE, Audience, Note, Reader

_ONE = "(user, scope, agent, client, name) = (?, ?, ?, ?, ?)"


def put(db: Connection, user: str, note: Note) -> None:
    rest = [note.session, note.audience.public, note.at, _moment(note), note.expires]
    db.execute(f"DELETE FROM notes WHERE {_ONE}", _key(user, note))
    query = "INSERT INTO notes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
    db.execute(query, [*_key(user, note), *rest, json.dumps(note.value)])


def put_if_newer(db: Connection, user: str, note: Note) -> bool:
    known = db.execute(f"SELECT moment FROM notes WHERE {_ONE}", _key(user, note)).fetchone()
    if is_newer := not known or known[0] < _moment(note):
        put(db, user, note)
    return is_newer


def _key(user: str, note: Note) -> list[str]:
    audience = note.audience
    return [user, note.session * note.for_session_only, audience.agent, audience.client, note.name]


def _moment(note: Note) -> float:
    return datetime.fromisoformat(note.at).timestamp()


def readable(db: Connection, reader: Reader) -> list[Note]:
    """The oldest first."""
    return _select(db, f"scope IN ('', :session) AND {VISIBLE.format('notes')}", reader)


def every(db: Connection, reader: Reader) -> list[Note]:
    """With a session, those that were written in it."""
    return _select(db, "(:session IS NULL OR session = :session)", reader)


def _select(db: Connection, where: str, reader: Reader) -> list[Note]:
    rows = db.execute(
        "SELECT name, value, session, scope, agent, client, public, at, expires FROM notes"
        f" WHERE user = :user AND {where} ORDER BY moment, name",
        vars(reader),
    )
    return [
        Note(
            name,
            json.loads(value),
            session,
            bool(scope),
            Audience(agent, client, bool(public)),
            *rest,
        )
        for name, value, session, scope, agent, client, public, *rest in rows
    ]
