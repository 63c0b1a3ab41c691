"""Rolling summaries: one for each session, reader and way of making it."""

from typing import Any

from ctxflow.store import turns
from ctxflow.store.database import Connection
from ctxflow.store.records import Reader, Turn, storable


def get(db: Connection, reader: Reader, recipe: str) -> tuple[str, Turn] | None:
    """The text, and the last turn that it covers."""
    row = db.execute(
        "SELECT text, through FROM summaries WHERE (user, session, agent, client, recipe)"
        " = (:user, :session, :agent, :client, :recipe)",
        {**vars(reader), "recipe": recipe},
    ).fetchone()
    through = turns.numbered(db, row[1]) if row else None
    return (row[0], through) if through else None


def put(db: Connection, reader: Reader, recipe: str, text: str, through: Turn) -> None:
    """Unless the one that is there covers more."""
    known = get(db, reader, recipe)
    if known is None or (known[1].moment, known[1].seq) <= (through.moment, through.seq):
        db.execute(
            "INSERT INTO summaries VALUES (:user, :session, :agent, :client, :recipe, :seq, :text)"
            " ON CONFLICT (user, session, agent, client, recipe)"
            " DO UPDATE SET through = :seq, text = :text",
            {**vars(reader), "recipe": recipe, "seq": through.seq, "text": storable(text)},
        )


def every(db: Connection, reader: Reader) -> list[dict[str, Any]]:
    rows = db.execute(
        "SELECT s.session, s.agent, t.id, s.text FROM summaries s JOIN turns t ON t.seq = s.through"
        " WHERE s.user = :user AND (:session IS NULL OR s.session = :session)",
        vars(reader),
    )
    return [dict(zip(("session", "agent", "through", "text"), row, strict=True)) for row in rows]


def drop(db: Connection, user: str, session: str | None) -> int:
    query = "DELETE FROM summaries WHERE user = :user AND (:session IS NULL OR session = :session)"
    return db.execute(query, {"user": user, "session": session}).rowcount
