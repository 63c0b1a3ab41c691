"""Stores run records: a row for each run, its journal, and the blobs that hold long values."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ctxflow.store.batches import ROWS, batches
from ctxflow.store.connection import Connection, Database, in_list, insert
from ctxflow.store.leases import has_died
from ctxflow.store.types import storable

LEASE_SECONDS = 30.0
NEVER = 2.0**37
"""The expiry of a run that waits for a person. It is thousands of years away."""


class Row(NamedTuple):
    """The summary of one recorded run."""

    id: str
    owner: str
    session: str | None
    flow: str
    file: str
    replay_of: str | None
    started: float
    expires: float
    holder: str
    seen: float
    """The time of the holder's last write, which serves as its heartbeat."""
    attempt: int = 1
    status: str = "running"
    duration_ms: float = 0.0
    crosses: int = 0
    """Whether the record may quote the user's other sessions."""
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0

    def status_at(self, now: float) -> str:
        """Return the status, which is `interrupted` if a running run's process has gone."""
        is_gone = self.status == "running" and (
            now - self.seen > LEASE_SECONDS or has_died(self.holder)
        )
        return "interrupted" if is_gone else self.status


_COLUMNS = ", ".join(Row._fields)
_MUTABLE_COLUMNS = Row._fields[Row._fields.index("expires") :]


def add(db: Connection, row: Row) -> bool:
    """Insert a run. Return False if there is already one with its id."""
    row = row._replace(flow=storable(row.flow), file=storable(row.file))
    return insert(db, "runs", row._asdict(), "ON CONFLICT DO NOTHING").rowcount > 0


def update(db: Connection, row: Row, holder: str) -> bool:
    """Update a run. Return False if it has been deleted, or `holder` has lost its lease."""
    changes = ", ".join(f"{name} = ${name}" for name in _MUTABLE_COLUMNS)
    query = f"UPDATE runs SET {changes} WHERE id = $id AND holder = $was"
    return db.execute(query, {**row._asdict(), "was": holder}).rowcount > 0


def add_blobs(db: Connection, blobs: Mapping[str, str]) -> None:
    """Store long values by their digests.

    They go in order, so that parallel transactions with the same blobs cannot deadlock.
    """
    digests = sorted(blobs)
    for batch in (digests[at : at + ROWS] for at in range(0, len(digests), ROWS)):
        placeholders, values = in_list("digest", batch)
        known = set(db.execute(f"SELECT digest FROM bulk WHERE digest IN ({placeholders})", values))
        rows = [{"digest": each, "data": blobs[each]} for each in batch if (each,) not in known]
        db.executemany("INSERT INTO bulk VALUES ($digest, $data) ON CONFLICT DO NOTHING", rows)


def append(db: Connection, row: Row, entries: str, digests: Iterable[str]) -> None:
    """Append journal entries that refer to the stored blobs with these digests."""
    insert(db, "journal", {"run": row.id, "attempt": row.attempt, "entries": entries})
    uses = [{"run": row.id, "digest": digest} for digest in digests]
    db.executemany("INSERT INTO bulk_uses VALUES ($run, $digest) ON CONFLICT DO NOTHING", uses)


def find(db: Connection, where: Mapping[str, Any], limit: int, prefix: str = "") -> list[Row]:
    """Return the matching runs, latest first. A None in `where` matches any value."""
    condition = "id >= $prefix AND id < $past" if prefix else "TRUE"
    return _latest(db, where, limit, condition, {"prefix": prefix, "past": f"{prefix}~"})


def before(db: Connection, where: Mapping[str, Any], started: float) -> list[Row]:
    """Return the last matching run, if any, that began before a time and is not a replay."""
    return _latest(db, where, 1, "started < $started AND replay_of IS NULL", {"started": started})


def _latest(
    db: Connection, where: Mapping[str, Any], limit: int, condition: str, values: Mapping[str, Any]
) -> list[Row]:
    """Return the latest runs that match `where` and an SQL condition, which uses `values`."""
    wanted = {name: value for name, value in where.items() if value is not None}
    conditions = " AND ".join([*(f"{name} = ${name}" for name in wanted), condition])
    rows = db.execute(
        f"SELECT {_COLUMNS} FROM runs WHERE {conditions}"
        " ORDER BY started DESC, seq DESC LIMIT $most",
        {**wanted, **values, "most": limit},
    )
    return list(map(Row._make, rows))


def journal(db: Connection, run_id: str) -> list[tuple[int, str]]:
    query = "SELECT attempt, entries FROM journal WHERE run = $id ORDER BY seq"
    return db.execute(query, {"id": run_id}).fetchall()


def blobs(db: Connection, run_id: str) -> dict[str, str]:
    query = "SELECT digest, data FROM bulk_uses JOIN bulk USING (digest) WHERE run = $id"
    return dict(db.execute(query, {"id": run_id}).fetchall())


def delete_in_batches(store: Database, ids: Sequence[str]) -> int:
    """Delete runs in transactions that run alone, since other runs may share their blobs."""
    count = 0
    for batch in batches(ids):
        with store.writing() as db:
            count += delete(db, batch)
    return count


def delete(db: Connection, ids: Iterable[str]) -> int:
    count, digests = 0, set[str]()
    for run_id in ids:
        used = db.execute("SELECT digest FROM bulk_uses WHERE run = $id", {"id": run_id}).fetchall()
        digests.update(digest for (digest,) in used)
        count += db.execute("DELETE FROM runs WHERE id = $id", {"id": run_id}).rowcount
    db.executemany(
        "DELETE FROM bulk WHERE digest = $digest"
        " AND NOT EXISTS (SELECT 1 FROM bulk_uses WHERE digest = $digest)",
        [{"digest": digest} for digest in digests],
    )
    return count


def of_user(
    db: Connection, user: str, session: str | None, started_by: float | None = None
) -> list[str]:
    """Return the ids of a user's runs, or of a session's runs and any that may quote it."""
    where = "" if session is None else " AND (session = $session OR crosses = 1)"
    where += "" if started_by is None else " AND started <= $latest"
    values = {"user": user, "session": session, "latest": started_by}
    return [
        each for (each,) in db.execute(f"SELECT id FROM runs WHERE owner = $user{where}", values)
    ]


def expired(db: Connection, now: float, limit: int) -> list[str]:
    query = "SELECT id FROM runs WHERE expires <= $now LIMIT $most"
    return [each for (each,) in db.execute(query, {"now": now, "most": limit})]
