"""Stores turns. A tool's result has its own table, and is joined to its turn on reading."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any

from ctxflow.concurrency import clock
from ctxflow.data.messages import Attachment
from ctxflow.store import attachments
from ctxflow.store.connection import Connection, in_list, insert_many
from ctxflow.store.types import UNEXPIRED, VISIBLE, Audience, Reader, Turn, storable

_SELECT = """
    SELECT t.id, t.session, t.role, coalesce(r.content, t.content), t.at, t.moment,
           t.agent, t.client, t.public, t.name, t.tool_calls, r.call_id, t.expires, t.seq,
           t.attachments, t.skips_extraction, t.skips_recall, t.abandoned, t.match_key
    FROM turns t LEFT JOIN tool_results r ON r.turn = t.seq AND t.role = 'tool'
"""
_COPIED = ("session", "id", "role", "name", "at", "moment", "expires", "match_key")
_FLAGS = ("skips_extraction", "skips_recall", "abandoned")
_READABLE = f"t.user = $user AND {VISIBLE.format('t')} AND {UNEXPIRED.format('t')}"
_IN_HISTORY = (
    f"{_READABLE} AND t.session = $session AND t.seq <= $last_turn AND t.role != 'system'"
    " AND t.abandoned = 0"
)
_MATCHABLE = f"{_READABLE} AND t.abandoned = {{}} AND t.agent = $agent AND t.client = $client"
_MAX_MATCHES = 50
_TITLE_CHARACTERS = 80


def add(db: Connection, user: str, new: Sequence[Turn]) -> list[Turn]:
    """Insert turns in order, and return them as they were stored, with their `seq`."""
    new = [replace(each, content=storable(each.content)) for each in new]
    rows = [
        {name: getattr(each, name) for name in (*_COPIED, *_FLAGS)}
        | vars(each.audience)
        | {"user": user, "content": "" if each.role == "tool" else each.content}
        | {"tool_calls": json.dumps(each.tool_calls) if each.tool_calls else None}
        | {"attachments": json.dumps(each.to_dict()["attachments"]) if each.attachments else None}
        for each in new
    ]
    seqs = sorted(insert_many(db, "turns", rows, "RETURNING seq"))
    stored = [replace(each, seq=seq) for each, (seq,) in zip(new, seqs, strict=True)]
    results = [
        {"turn": each.seq, "call_id": each.tool_call_id or "", "content": each.content}
        for each in stored
        if each.role == "tool"
    ]
    insert_many(db, "tool_results", results)
    for each in stored:
        attachments.add(db, user, each)
    return stored


def update(db: Connection, turn: Turn) -> None:
    """Store a turn's content, tool calls and flags in place of those that it had."""
    values = {name: getattr(turn, name) for name in ("seq", *_FLAGS)}
    content, calls = (
        storable(turn.content),
        json.dumps(turn.tool_calls) if turn.tool_calls else None,
    )
    db.execute(
        "UPDATE turns SET content = $content, skips_extraction = $skips_extraction,"
        " skips_recall = $skips_recall, abandoned = $abandoned, tool_calls = $calls"
        " WHERE seq = $seq",
        values | {"content": "" if turn.role == "tool" else content, "calls": calls},
    )
    query = "UPDATE tool_results SET content = $content WHERE turn = $seq"
    db.execute(query, {"content": content, "seq": turn.seq})


def delete(db: Connection, user: str, turn: Turn) -> None:
    db.execute("DELETE FROM turns WHERE seq = $seq", {"seq": turn.seq})
    if turn.attachments:
        attachments.drop_unused(db, user)


def source_digests(db: Connection, reader: Reader, last_turn: int) -> list[tuple[str, str, bool]]:
    """List the session's turns that a source gave, in time order.

    Each has its id, its digest, and whether it was stored for the reader's own agent and client.
    """
    return db.execute(
        "SELECT id, source_digest, agent = $agent AND client = $client FROM turns"
        ' WHERE "user" = $user AND session = $session'
        " AND source_digest IS NOT NULL AND seq <= $last_turn ORDER BY moment, seq",
        {**vars(reader), "last_turn": last_turn},
    ).fetchall()


def set_source_digests(
    db: Connection, user: str, session: str, digests: Iterable[tuple[str, str]]
) -> None:
    """Store digests by id. An empty one marks a turn that the source has outgrown, for good."""
    db.executemany(
        "UPDATE turns SET source_digest = $digest"
        ' WHERE "user" = $user AND session = $session AND id = $id'
        " AND coalesce(source_digest, '-') != ''",
        [{"user": user, "session": session, "id": id, "digest": each} for id, each in digests],
    )


def by_seq(db: Connection, seq: int) -> Turn | None:
    return next(_select(db, "t.seq = $seq", {"seq": seq}), None)


def by_seqs(db: Connection, seqs: Iterable[int]) -> dict[int, Turn]:
    listed = ", ".join(str(int(seq)) for seq in seqs)
    return {turn.seq: turn for turn in _select(db, f"t.seq IN ({listed})", {})} if listed else {}


def by_id(db: Connection, user: str, session: str, id: str) -> Turn | None:
    where = "t.user = $user AND t.session = $session AND t.id = $id"
    return next(_select(db, where, {"user": user, "session": session, "id": id}), None)


def with_id(db: Connection, reader: Reader, id: str) -> list[Turn]:
    """Return the turns that have an id, in the reader's session or else in any."""
    where = f"{_READABLE} AND t.id = $id AND t.session = coalesce($session, t.session)"
    return list(_select(db, where, {**vars(reader), "id": id}))


def of_memories(db: Connection, user: str) -> dict[int, Turn]:
    """Return the turns that the user's memories are from, by `seq`."""
    where = 't.seq IN (SELECT turn FROM memories WHERE "user" = $user)'
    return {turn.seq: turn for turn in _select(db, where, {"user": user})}


def replies_to(
    db: Connection, user: str, turn: Turn, roles: Collection[str] = ("assistant",)
) -> list[Turn]:
    """Return the messages with these roles between a turn and the user's next one."""
    where = (
        "t.user = $user AND t.session = $session AND t.moment >= $moment"
        " AND (t.moment > $moment OR t.seq > $seq) ORDER BY t.moment, t.seq LIMIT 100"
    )
    values = {"user": user, "session": turn.session, "moment": turn.moment, "seq": turn.seq}
    later = takewhile(lambda each: each.role != "user", list(_select(db, where, values)))
    return [each for each in later if each.role in roles]


def by_ids(
    db: Connection, user: str, keys: Iterable[tuple[str, str]]
) -> dict[tuple[str, str], Turn]:
    """Return the stored turns among those with these sessions and ids."""
    by_session: dict[str, list[str]] = {}
    for session, id in keys:
        by_session.setdefault(session, []).append(id)
    found = {}
    for session, ids in by_session.items():
        placeholders, values = in_list("id", ids)
        where = f"t.user = $user AND t.session = $session AND t.id IN ({placeholders})"
        for turn in _select(db, where, {**values, "user": user, "session": session}):
            found[session, turn.id] = turn
    return found


def history(
    db: Connection, reader: Reader, last_turn: int, *, last: int = 10**9, after: Turn | None = None
) -> list[Turn]:
    """Return the reader's session in time order, without turns stored after `last_turn`."""
    where, values = _IN_HISTORY, {**vars(reader), "last_turn": last_turn, "last": last}
    if after:
        where += " AND t.moment >= $moment AND (t.moment > $moment OR t.seq > $seq)"
        values |= {"moment": after.moment, "seq": after.seq}
    newest_first = _select(db, f"{where} ORDER BY t.moment DESC, t.seq DESC LIMIT $last", values)
    return list(newest_first)[::-1]


def with_match_keys(
    db: Connection, reader: Reader, keys: Iterable[str], *, abandoned: bool = False
) -> list[Turn]:
    """Return the reader's own turns that have any of these keys, newest first."""
    placeholders, values = in_list("key", keys)
    where = f"{_MATCHABLE.format(int(abandoned))} AND t.match_key IN ({placeholders})"
    where += " ORDER BY t.seq + 0 DESC"
    return list(_select(db, where, vars(reader) | values)) if values else []


def with_match_prefix(db: Connection, reader: Reader, prefix: str) -> list[Turn]:
    """Return the newest of the reader's own turns whose keys begin in this way."""
    # Adding 0 keeps the planner on the index of the keys.
    where = f"{_MATCHABLE.format(0)} AND t.match_key BETWEEN $low AND $high ORDER BY t.seq + 0 DESC"
    values = {"low": prefix, "high": f"{prefix}~"}
    return list(_select(db, f"{where} LIMIT {_MAX_MATCHES}", vars(reader) | values))


def match_keys_up_to(db: Connection, reader: Reader, turn: Turn, count: int) -> list[str]:
    """Return the last keys of a turn's session, oldest first and ending with its own."""
    rows = db.execute(
        f"SELECT t.match_key FROM turns t WHERE {_IN_HISTORY} AND t.match_key IS NOT NULL"
        " ORDER BY t.moment DESC, t.seq DESC LIMIT $count",
        vars(reader)
        | {"session": turn.session, "last_turn": turn.seq, "count": count, "now": clock.now()},
    )
    return [key for (key,) in rows][::-1]


def history_length(db: Connection, reader: Reader, last_turn: int) -> int:
    values = {**vars(reader), "last_turn": last_turn, "now": clock.now()}
    query = f"SELECT count(*) FROM turns t WHERE {_IN_HISTORY}"
    return int(db.execute(query, values).fetchone()[0])


def select_all(db: Connection, reader: Reader) -> Iterator[Turn]:
    """Yield the turns of the reader's session, or of all sessions, in time order."""
    session = "" if reader.session is None else "AND t.session = $session"
    return _select(db, f"{_READABLE} {session} ORDER BY t.moment, t.seq", vars(reader))


def latest_moment(db: Connection, user: str, session: str) -> float | None:
    found = db.execute(
        'SELECT max(moment) FROM turns WHERE "user" = $user AND session = $session',
        {"user": user, "session": session},
    )
    moment: float | None = found.fetchone()[0]
    return moment


def sessions(db: Connection, reader: Reader) -> list[dict[str, Any]]:
    rows = db.execute(
        """SELECT g.*, (SELECT at FROM turns t WHERE t.user = $user AND t.session = g.session
                        ORDER BY moment DESC, seq DESC LIMIT 1)
           FROM (SELECT session, agent, count(*), max(moment) AS latest FROM turns
                 WHERE "user" = $user AND ($session IS NULL OR session = $session)
                 GROUP BY session, agent) g ORDER BY latest""",
        vars(reader),
    )
    found: dict[str, dict[str, Any]] = {}
    for name, agent, count, _, at in rows:
        known = found.pop(name, {"turns": 0, "agents": []})
        agents = sorted(filter(None, [*known["agents"], agent]))
        found[name] = {
            "session": name,
            "turns": known["turns"] + count,
            "last_at": at,
            "agents": agents,
        }
    return list(found.values())


def own_sessions(db: Connection, reader: Reader, limit: int) -> list[dict[str, Any]]:
    """List the latest sessions of exactly this agent and client, with how each begins."""
    own = _MATCHABLE.format(0)
    rows = db.execute(
        f"""SELECT g.session, g.latest,
              (SELECT substr(t.content, 1, {_TITLE_CHARACTERS}) FROM turns t
               WHERE {own} AND t.session = g.session AND t.role = 'user'
               ORDER BY t.moment, t.seq LIMIT 1)
            FROM (SELECT t.session, max(t.moment) AS latest FROM turns t WHERE {own}
                  GROUP BY t.session ORDER BY latest DESC LIMIT $most) g ORDER BY g.latest DESC""",
        vars(reader) | {"now": clock.now(), "most": limit},
    )
    return [
        {
            "session": name,
            "title": title or "",
            "last_at": datetime.fromtimestamp(latest, UTC).isoformat(timespec="seconds"),
        }
        for name, latest, title in rows
    ]


def own_turns(db: Connection, reader: Reader) -> Iterator[Turn]:
    """Yield the turns that exactly this agent and client have in a session, in time order."""
    where = f"{_MATCHABLE.format(0)} AND t.session = $session ORDER BY t.moment, t.seq"
    return _select(db, where, vars(reader))


def _select(db: Connection, where: str, values: dict[str, Any]) -> Iterator[Turn]:
    for row in db.execute(f"{_SELECT} WHERE {where}", values | {"now": clock.now()}):
        id, session, role, content, at, moment, agent, client, public, name, calls = row[:11]
        call_id, expires, seq, attached, skips_extraction, skips_recall, abandoned, key = row[11:]
        yield Turn(
            *(id, session, role, content, at, moment),
            audience=Audience(agent, client, bool(public)),
            name=name,
            tool_calls=calls and json.loads(calls),
            tool_call_id=call_id,
            expires=expires,
            seq=seq,
            attachments=tuple(map(Attachment, json.loads(attached))) if attached else (),
            skips_extraction=bool(skips_extraction),
            skips_recall=bool(skips_recall),
            abandoned=bool(abandoned),
            match_key=key,
        )
