"""Queues the background jobs that turns cause.

A worker holds a job under a lease, so no job is lost if its process is killed.
"""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from ctxflow.store.connection import Connection, insert, matching
from ctxflow.store.leases import has_died, new_holder
from ctxflow.store.types import Reader, Turn, storable

SLOTS = "slots"
FACTS = "facts"

LEASE_SECONDS = 30.0
MAX_FAILURES = 5
_FIRST_PAUSE_SECONDS = 30.0


@dataclass(frozen=True, slots=True)
class Job:
    """A job that a worker has leased."""

    seq: int
    kind: str
    turn: int
    session: str
    client: str
    details: dict[str, Any]
    holder: str


class Queue(NamedTuple):
    """The name of a job queue. Each user has a separate queue under each name."""

    flow: str
    agent: str
    kind: str


def add(db: Connection, user: str, queue: Queue, turn: Turn, details: object) -> None:
    key = {"user": user, "session": turn.session, "client": turn.audience.client, **queue._asdict()}
    if queue.kind == SLOTS:  # Only the session's latest state is worth preparing for.
        db.execute(f"DELETE FROM jobs WHERE {matching(key)}", key)
    insert(db, "jobs", {**key, "turn": turn.seq, "details": json.dumps(details)})


def next_due(db: Connection, user: str, queue: Queue, now: float) -> int | None:
    """Return the `seq` of the next job that can be taken, if there is one.

    Fact jobs run one at a time and in order, since a later fact may supersede an earlier one.
    """
    key, order = {"user": user, **queue._asdict()}, "ASC" if queue.kind == FACTS else "DESC"
    for seq, holder, held_until in db.execute(
        f"SELECT seq, holder, held_until FROM jobs WHERE {matching(key)}"
        f" AND failures < {MAX_FAILURES} ORDER BY seq {order}",
        key,
    ):
        if held_until <= now or (holder and has_died(holder)):
            return int(seq)
        if queue.kind == FACTS:
            break
    return None


def take(db: Connection, user: str, queue: Queue, now: float) -> Job | None:
    """Lease the next job that is due."""
    seq = next_due(db, user, queue, now)
    if seq is None:
        return None
    holder = new_holder()
    ((turn, session, client, details),) = db.execute(
        "UPDATE jobs SET holder = $holder, held_until = $until WHERE seq = $seq"
        " RETURNING turn, session, client, details",
        {"holder": holder, "until": now + LEASE_SECONDS, "seq": seq},
    )
    return Job(seq, queue.kind, turn, session, client, json.loads(details), holder)


def renew(db: Connection, job: Job, now: float) -> None:
    _update(db, job, "held_until = $until", until=now + LEASE_SECONDS)


def release(db: Connection, job: Job) -> None:
    _update(db, job, "holder = NULL, held_until = 0")


def fail(db: Connection, job: Job, error: str, now: float) -> None:
    """Record a failure and release the job. The pause before the next try doubles each time."""
    changes = (
        "holder = NULL, error = $error, failures = failures + 1,"
        " held_until = $now + $pause * (1 << CAST(failures AS INTEGER))"
    )
    _update(db, job, changes, error=storable(error), now=now, pause=_FIRST_PAUSE_SECONDS)


def finish(db: Connection, job: Job) -> bool:
    """Delete a finished job.

    Returns False if its holder has lost the lease, and must therefore write nothing.
    """
    query = "DELETE FROM jobs WHERE seq = $seq AND holder = $holder"
    return bool(db.execute(query, {"seq": job.seq, "holder": job.holder}).rowcount)


def select_all(db: Connection, reader: Reader) -> list[dict[str, Any]]:
    keys = ("session", "flow", "kind", "failures", "error")
    rows = db.execute(
        f"SELECT {', '.join(keys)} FROM jobs"
        ' WHERE "user" = $user AND ($session IS NULL OR session = $session) ORDER BY seq',
        vars(reader),
    )
    return [dict(zip(keys, row, strict=True)) for row in rows]


def drop(db: Connection, user: str, queue: Queue, turn: int) -> None:
    key = {"user": user, **queue._asdict(), "turn": turn}
    db.execute(f"DELETE FROM jobs WHERE {matching(key)}", key)


def _update(db: Connection, job: Job, changes: str, **values: object) -> None:
    key = {"seq": job.seq, "holder": job.holder}
    db.execute(f"UPDATE jobs SET {changes} WHERE {matching(key)}", key | values)
