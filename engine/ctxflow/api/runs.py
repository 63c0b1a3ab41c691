"""Recorded runs: the Python API behind `ctxflow runs`."""

import builtins
import os
import sys
import time
from collections.abc import Iterable
from typing import Any

from ctxflow.data.durations import parse_duration
from ctxflow.errors import InputError
from ctxflow.journal import reader
from ctxflow.journal.retention import keep_seconds
from ctxflow.journal.writer import delete_expired, wait_for_delayed
from ctxflow.memory.names import check_names
from ctxflow.store import runs
from ctxflow.store.connection import Connection
from ctxflow.store.database import run_records
from ctxflow.store.types import storable

FlowName = str | os.PathLike[str]

_ALL = sys.maxsize


class Runs:
    """Queries recorded runs, optionally for one user.

    A run's id may be a prefix, or `last`. Every method blocks.
    """

    def __init__(self, user: str | None = None) -> None:
        check_names(user=user)
        self._user = user

    @staticmethod
    def flush() -> None:
        """Wait for the records of this process's ended runs that a busy store has delayed.

        A normal exit of Python does this too.
        """
        wait_for_delayed()

    def list(
        self,
        flow: FlowName | None = None,
        *,
        session: str | None = None,
        limit: int = 20,
        waiting: bool = False,
    ) -> builtins.list[dict[str, Any]]:
        """List runs, latest first. `flow` is a flow's file or its name.

        With `waiting`, list only those that wait for an answer.
        """
        from ctxflow.journal.report import summary  # A run that only executes needs no reports.

        check_names(session=session)
        status = "waiting" if waiting else None
        with run_records().reading() as db:
            rows, now = self._rows(db, flow, limit, session=session, status=status), time.time()
        return [summary(row) for row in rows if row.expires > now]

    def show(
        self, run_id: str, *, attempt: int | None = None, tokens: bool = True
    ) -> dict[str, Any]:
        """Return what `ctxflow runs show --json` prints.

        `tokens=False` avoids loading a tokenizer.
        """
        from ctxflow.journal.across_runs import requests_before
        from ctxflow.journal.report import report

        found = reader.load(run_records(), run_id, self._user)
        count = len(found.attempts)
        if attempt is not None and not 1 <= attempt <= count:
            raise InputError(f"run {found.row.id} has no attempt {attempt}; it has had {count}")
        earlier = None
        if tokens:
            with run_records().reading() as db:
                earlier = requests_before(db, found.row, self._user)
        shown = report(found, found.attempts[(attempt or count) - 1], earlier)
        return shown | {"attempt": attempt or count, "attempts": count}

    def stats(self, flow: FlowName, *, limit: int = 500) -> dict[str, Any]:
        """Summarise the waits and the prompts of the flow's latest runs.

        Only first attempts count, and replays and evaluations do not.
        """
        from ctxflow.journal.across_runs import stats_of

        with run_records().reading() as db:
            rows, now = self._rows(db, flow, limit)[::-1], time.time()
            ended = (r for r in rows if r.status != "running" and r.expires > now)
            return stats_of(db, (r for r in ended if not r.replay_of))

    def cancel(self, run_id: str) -> None:
        """End a run that waits for an answer, as `interrupted`, or raise NotReadyError."""
        from ctxflow.journal.waiting import cancel
        from ctxflow.models.resolver import ModelResolver

        with run_records().reading() as db:
            row = reader.find_row(db, run_id, self._user)
        cancel(run_records(), row, keep_seconds(ModelResolver({}, None).settings.keep_runs))

    def prune(
        self,
        ids: Iterable[str] = (),
        *,
        older_than: str | float | None = None,
        flow: FlowName | None = None,
    ) -> int:
        """Delete records, and return how many were deleted.

        This deletes the expired records, those in `ids`, and those that began longer ago than
        `older_than`. `flow` limits the last group to one flow, and no run that is running or
        waiting is in it.
        """
        store, now = run_records(), time.time()
        try:
            age = None if older_than is None else parse_duration(older_than)
        except ValueError:
            raise InputError(
                f"`{older_than}` is not a duration; write one such as 12h or 7d"
            ) from None
        with store.reading() as db:
            to_delete = [reader.find_row(db, each, self._user).id for each in ids]
            if age is not None:
                for row in self._rows(db, flow, _ALL):
                    if row.started <= now - age and row.status_at(now) not in (
                        "running",
                        "waiting",
                    ):
                        to_delete.append(row.id)
        if not store.exists:
            return 0
        count = runs.delete_in_batches(store, to_delete) + delete_expired(store, _ALL)
        store.scrub(thoroughly=True)
        return count

    def _rows(
        self, db: Connection, flow: FlowName | None, limit: int, **columns: str | None
    ) -> builtins.list[runs.Row]:
        where = {"owner": self._user, **columns}
        if flow is not None:
            is_file = os.path.isfile(flow) or str(flow).endswith((".yaml", ".yml"))  # noqa: PTH113
            column, value = ("file", os.path.realpath(flow)) if is_file else ("flow", str(flow))
            where[column] = storable(value)
        return runs.find(db, where, min(max(limit, 0), _ALL))
