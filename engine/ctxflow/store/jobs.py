"""Work that a turn has caused. It is held under a lease, so that a kill loses none."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from ctxflow.store.database import Connection
from ctxflow.store.leases import has_died, new_holder
from ctxflow.store.types import Reader, Turn, storable

SLOTS = "slots"
FACTS = "facts"

LEASE_SECONDS = 30.0
MOST_FAILURES = 5
_FIRST_PAUSE_SECONDS = 30.0


@dataclass(frozen=True, slots=True)
class Job:
    seq: int
    kind: str
    turn: int
    session: str
    client: str
    details: dict[str, Any]
    holder: str


class Queue(NamedTuple):
    """Each user has their own of each."""

    flow: str
    agent: str
    kind: str


def add(db: Connection, user: str, queue: Queue, turn: Turn, details: object) -> None:
    columns = "user, session, client, flow, agent, kind"
    key = [user, turn.session, turn.audience.client, *queue]
    if queue.kind == SLOTS:  # Only the session's latest state is worth preparing for.
        db.execute(f"DELETE FROM jobs WHERE ({columns}) = (?, ?, ?, ?, ?, ?)", key)
    db.execute(
        f"INSERT INTO jobs ({columns}, turn, details) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        [*key, turn.seq, json.dumps(details)],
    )


def next_due(db: Connection, user: str, queue: Queue, now: float) -> int | None:
    """Facts are taken one at a time and in order, since a later one may supersede an earlier."""
    for seq, holder, held_until in db.execute(
        "SELECT seq, holder, held_until FROM jobs WHERE (user, flow, agent, kind) = (?, ?, ?, ?)"
        f" AND failures < ? ORDER BY seq {'ASC' if queue.kind == FACTS else 'DESC'}",
        [user, *queue, MOST_FAILURES],
    ):
        if held_until <= now or (holder and has_died(holder)):
            return int(seq)
        if queue.kind == FACTS:
            break
    return None


def take(db: Connection, user: str, queue: Queue, now: float) -> Job | None:
    seq = next_due(db, user, queue, now)
    if seq is None:
        return None
    holder = new_holder()
    db.execute(
        "UPDATE jobs SET holder = ?, held_until = ? WHERE seq = ?",
        [holder, now + LEASE_SECONDS, seq],
    )
    row = db.execute("SELECT turn, session, client, details FROM jobs WHERE seq = ?", [seq])
    turn, session, client, details = row.fetchone()
    return Job(seq, queue.kind, turn, session, client, json.loads(details), holder)


def renew(db: Connection, job: Job, now: float) -> None:
    _update(db, job, "held_until = ?", now + LEASE_SECONDS)


def release(db: Connection, job: Job) -> None:
    _update(db, job, "holder = NULL, held_until = 0")


def fail(db: Connection, job: Job, error: str, now: float) -> None:
    """The pause before another try doubles each time."""
    changes = (
        "holder = NULL, error = ?, failures = failures + 1,"
        " held_until = ? + ? * (1 << CAST(failures AS INTEGER))"
    )
    _update(db, job, changes, storable(error), now, _FIRST_PAUSE_SECONDS)


def finish(db: Connection, job: Job) -> bool:
    """False if the job is no longer this holder's, who must then write nothing."""
    query = "DELETE FROM jobs WHERE seq = ? AND holder = ?"
    return bool(db.execute(query, [job.seq, job.holder]).rowcount)


def every(db: Connection, reader: Reader) -> list[dict[str, Any]]:
    keys = ("session", "flow", "kind", "failures", "error")
    rows = db.execute(
        f"SELECT {', '.join(keys)} FROM jobs"
        " WHERE user = :user AND (:session IS NULL OR session = :session) ORDER BY seq",
        vars(reader),
    )
    return [dict(zip(keys, row, strict=True)) for row in rows]


def drop(db: Connection, user: str, queue: Queue, turn: int) -> None:
    query = "DELETE FROM jobs WHERE (user, flow, agent, kind, turn) = (?, ?, ?, ?, ?)"
    db.execute(query, [user, *queue, turn])


def _update(db: Connection, job: Job, changes: str, *values: object) -> None:
    db.execute(
        f"UPDATE jobs SET {changes} WHERE seq = ? AND holder = ?", [*values, job.seq, job.holder]
    )
