"""Stores rolling summaries, for each session, reader and recipe (way of summarising).

The last few are kept, since a run must not use one that covers turns from after its start. Each is
stored under its recipe, then `@` and the `seq` of its last turn.
"""

from typing import Any

from ctxflow.store import turns
from ctxflow.store.connection import Connection
from ctxflow.store.types import Reader, Turn, storable

_VERSIONS_KEPT = 3
_OF_READER = "(s.user, s.session, s.agent, s.client) = ($user, $session, $agent, $client)"


def get(db: Connection, reader: Reader, recipe: str, last_turn: int) -> tuple[str, Turn] | None:
    """Return the latest summary that covers nothing after `last_turn`, and its own last turn."""
    for _, text, seq in _latest_first(db, reader, recipe):
        if seq <= last_turn and (through := turns.by_seq(db, seq)):
            return text, through
    return None


def put(db: Connection, reader: Reader, recipe: str, text: str, through: Turn) -> None:
    values = {"recipe": f"{recipe}@{through.seq}", "seq": through.seq, "text": storable(text)}
    db.execute(
        "INSERT INTO summaries VALUES ($user, $session, $agent, $client, $recipe, $seq, $text)"
        ' ON CONFLICT ("user", session, agent, client, recipe) DO UPDATE SET text = $text',
        vars(reader) | values,
    )
    for old, _, _ in _latest_first(db, reader, recipe)[_VERSIONS_KEPT:]:
        query = f"DELETE FROM summaries AS s WHERE {_OF_READER} AND recipe = $recipe"
        db.execute(query, vars(reader) | {"recipe": old})


def _latest_first(db: Connection, reader: Reader, recipe: str) -> list[tuple[str, str, int]]:
    return db.execute(
        "SELECT s.recipe, s.text, s.through FROM summaries s JOIN turns t ON t.seq = s.through"
        f" WHERE {_OF_READER} AND s.recipe BETWEEN $recipe AND $past"
        " ORDER BY t.moment DESC, t.seq DESC",
        vars(reader) | {"recipe": recipe, "past": f"{recipe}@~"},
    ).fetchall()


def select_all(db: Connection, reader: Reader) -> list[dict[str, Any]]:
    """Return the latest version of each summary."""
    rows = db.execute(
        "SELECT s.recipe, s.client, s.session, s.agent, t.id, s.text"
        " FROM summaries s JOIN turns t ON t.seq = s.through"
        " WHERE s.user = $user AND ($session IS NULL OR s.session = $session)"
        " ORDER BY t.moment, t.seq",
        vars(reader),
    )
    latest = {(recipe.partition("@")[0], client, *row[:2]): row for recipe, client, *row in rows}
    keys = ("session", "agent", "through", "text")
    return [dict(zip(keys, row, strict=True)) for row in latest.values()]


def drop(db: Connection, user: str, session: str | None) -> int:
    count = len(select_all(db, Reader(user, session)))
    query = (
        'DELETE FROM summaries WHERE "user" = $user AND ($session IS NULL OR session = $session)'
    )
    db.execute(query, {"user": user, "session": session})
    return count
