"""Deletes rows. The schema's cascades delete what is derived from a turn along with it."""

from typing import Any

from ctxflow.store import facts, summaries, users
from ctxflow.store.connection import Connection

_USER_TABLES = ("turns", "notes", "inputs", "tool_uses")


def delete(db: Connection, user: str, session: str | None) -> int:
    """Delete a user's data, or one session's, and return the number of turns deleted."""
    users.mark_deleted(db, user, session)
    where = '"user" = $user' + ("" if session is None else " AND session = $session")
    return _remove(db, where, {"user": user, "session": session})


def expired_sessions(db: Connection, now: float) -> set[tuple[str, str]]:
    """Return each (user, session) that has expired rows."""
    query = " UNION ALL ".join(
        f'SELECT "user", session FROM {t} WHERE expires <= $now' for t in _USER_TABLES
    )
    return set(db.execute(query, {"now": now}))


def delete_expired(db: Connection, user: str, now: float) -> None:
    users.advance(db, user, generation=True)
    _remove(db, '"user" = $user AND expires <= $now', {"user": user, "now": now})


def _remove(db: Connection, where: str, values: dict[str, Any]) -> int:
    user = values["user"]
    for (session,) in db.execute(
        f"SELECT DISTINCT session FROM turns WHERE {where}", values
    ).fetchall():
        summaries.drop(db, user, session)
    memories = db.execute(
        f"SELECT seq FROM memories WHERE turn IN (SELECT seq FROM turns WHERE {where})", values
    )
    facts.drop(db, user, {seq for (seq,) in memories})
    counts = [db.execute(f"DELETE FROM {t} WHERE {where}", values).rowcount for t in _USER_TABLES]
    return counts[0]
