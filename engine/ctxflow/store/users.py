"""Tracks the version of each user's data, and which users and sessions have been deleted."""

import time

from ctxflow.store.connection import Connection, insert
from ctxflow.store.types import Version, key_of


def version(db: Connection, user: str) -> Version:
    counts = db.execute(
        "SELECT generation, revision FROM users WHERE key = $key", {"key": key_of(user)}
    )
    (last_turn,) = db.execute("SELECT coalesce(max(seq), 0) FROM turns").fetchone()
    generation, revision = counts.fetchone() or (0, 0)
    return Version(generation, revision, last_turn)


def advance(db: Connection, user: str, *, generation: bool = False) -> None:
    """Increase the user's revision and, if asked, their generation.

    The revision follows the clock, so that a restored or replaced store never repeats one.
    """
    db.execute(
        "INSERT INTO users VALUES ($key, $step, $now) ON CONFLICT (key)"
        " DO UPDATE SET generation = users.generation + $step,"
        " revision = CASE WHEN users.revision < $now THEN $now ELSE users.revision + 1 END",
        {"key": key_of(user), "step": int(generation), "now": time.time_ns()},
    )


def mark_deleted(db: Connection, user: str, session: str | None) -> None:
    advance(db, user, generation=True)
    key = key_of(user) if session is None else key_of(user, session)
    db.execute("DELETE FROM deletions WHERE key = $key", {"key": key})
    insert(db, "deletions", {"key": key, "generation": version(db, user).generation})


def was_deleted(db: Connection, user: str, session: str | None, since: Version) -> bool:
    """Return whether the user or the session has been deleted after the version `since`."""
    found = db.execute(
        "SELECT 1 FROM deletions WHERE key IN ($user, $session) AND generation > $since",
        {"user": key_of(user), "session": key_of(user, session or ""), "since": since.generation},
    )
    return found.fetchone() is not None
