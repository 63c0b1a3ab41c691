"""Removing rows. What is derived from a turn goes with it, by the schema's cascades."""

from typing import Any

from ctxflow.store import facts, summaries, users
from ctxflow.store.connection import Connection

_KEPT_FOR_USERS = ("turns", "notes", "inputs", "tool_uses")


def delete(db: Connection, user: str, session: str | None) -> int:
    """The number of turns that there were."""
    users.mark_deleted(db, user, session)
    where = '"user" = $user' + ("" if session is None else " AND session = $session")
    return _remove(db, where, {"user": user, "session": session})


def with_expired(db: Connection, now: float) -> set[tuple[str, str]]:
    """Users, each with a session."""
    query = " UNION ALL ".join(
        f'SELECT "user", session FROM {t} WHERE expires <= $now' for t in _KEPT_FOR_USERS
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
    learnt = db.execute(
        f"SELECT seq FROM memories WHERE turn IN (SELECT seq FROM turns WHERE {where})", values
    )
    facts.drop(db, user, {seq for (seq,) in learnt})
    counts = [
        db.execute(f"DELETE FROM {t} WHERE {where}", values).rowcount for t in _KEPT_FOR_USERS
    ]
    return counts[0]
