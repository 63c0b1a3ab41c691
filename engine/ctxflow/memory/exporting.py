"""What is stored, as plain data."""

import base64
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from ctxflow.store import facts, inputs, jobs, notes, runs, summaries, tool_uses, turns
from ctxflow.store.connection import Database
from ctxflow.store.database import run_records
from ctxflow.store.types import Audience, Fact, Note, Reader, Remembered, Turn, memory_id


def export(store: Database, reader: Reader, *, everything: bool) -> Iterator[dict[str, Any]]:
    with store.reading() as db:
        yield from map(_turn, turns.every(db, reader))
        if not everything:
            return
        yield from ({"kind": "note", **_note(note)} for note in notes.every(db, reader))
        for kept in inputs.every(db, reader):
            line = {"kind": "input", **_input(kept)}
            if kept.digest:
                line["base64"] = base64.b64encode(inputs.content(db, reader.user, kept)).decode()
            yield line
        for use in tool_uses.every(db, reader):
            yield {"kind": "tool_result", **use.to_dict(), **_terms(use.audience, use.expires)}
        yield from ({"kind": "memory", **_memory(fact)} for fact in facts.every(db, reader))


def overview(store: Database, reader: Reader) -> dict[str, Any]:
    with store.reading() as db:
        found = {
            "user": reader.user,
            "sessions": turns.sessions(db, reader),
            "summaries": summaries.every(db, reader),
            "memories": [
                _memory(fact) | {"at": fact.source.at} for fact in facts.every(db, reader)
            ],
            "notes": [_note(note) for note in notes.every(db, reader)],
            "inputs": [_input(kept) for kept in inputs.every(db, reader)],
            "tool_results": tool_uses.count(db, reader),
            "jobs": jobs.every(db, reader),
        }
        if reader.session is not None:
            found["turns"] = [_turn(turn) for turn in turns.every(db, reader)]
    with run_records().reading() as db:
        return found | {"runs": len(runs.of_user(db, reader.user, reader.session))}


def _turn(turn: Turn) -> dict[str, Any]:
    return turn.to_dict() | _terms(turn.audience, turn.expires)


def _note(note: Note) -> dict[str, Any]:
    scope = "session" if note.for_session_only else "user"
    line = {"name": note.name, "value": note.value, "at": note.at, "scope": scope}
    return (
        line
        | ({"session": note.session} if note.session else {})
        | _terms(note.audience, note.expires)
    )


def _input(kept: Remembered) -> dict[str, Any]:
    line = {"name": kept.name, "value": kept.value, "session": kept.session}
    return line | _terms(kept.audience, kept.expires)


def _memory(fact: Fact) -> dict[str, Any]:
    return {
        "id": memory_id(fact.seq),
        "text": fact.text,
        "session": fact.source.session,
        "turn": fact.source.id,
        "superseded_by": memory_id(fact.superseded_by) if fact.superseded_by else None,
        "related": [memory_id(seq) for seq in fact.related],
        **_terms(fact.audience, None),
    }


def _terms(audience: Audience, expires: float | None) -> dict[str, str]:
    """Only what differs from the terms of an imported line that says nothing."""
    terms = {
        "agent": audience.agent,
        "client": audience.client,
        "visibility": "" if audience.public else "private",
        "expires": "" if expires is None else datetime.fromtimestamp(expires, UTC).isoformat(),
    }
    return {key: value for key, value in terms.items() if value}
