"""Values that steps have published."""

import json
from datetime import datetime

from ctxflow.store.database import Connection
from ctxflow.store.records import VISIBLE, Audience, Note, Reader


def put(db: Connection, user: str, note: Note) -> bool:
    """False if the same agent has a note of that name that is no older."""
    audience, moment = note.audience, datetime.fromisoformat(note.at).timestamp()
    key = [user, note.session * note.for_session_only, audience.agent, audience.client, note.name]
    known = db.execute(
        "SELECT moment FROM notes WHERE (user, scope, agent, client, name) = (?, ?, ?, ?, ?)", key
    ).fetchone()
    if known and known[0] >= moment:
        return False
    rest = [note.session, audience.public, note.at, moment, note.expires, json.dumps(note.value)]
    db.execute("REPLACE INTO notes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", key + rest)
    return True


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
