"""Continues recorded runs, and watches the time limits of those that wait for a person."""

import asyncio
import logging
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import ctxflow
from ctxflow_cli.option_values import model_overrides_for
from ctxflow_cli.reports.formatting import Record
from ctxflow_cli.service.access import ANONYMOUS, Caller
from ctxflow_cli.service.errors import ApiError
from ctxflow_cli.service.flows import Flows
from ctxflow_cli.service.run_registry import LiveRun, RunRegistry

_POLL_SECONDS = 30.0
_RETRY_SECONDS = 1.0
_KEPT_KEYS = (
    *("run_id", "flow", "user", "session", "started_at"),
    *("questions", "confined", "hash", "file"),
)

log = logging.getLogger("ctxflow")


class WaitingRuns:
    def __init__(self, flows: Flows, runs: RunRegistry, models: Mapping[str, str]) -> None:
        self._flows = flows
        self._runs = runs
        self._models = dict(models)
        self._known: dict[tuple[str, int], Record] = {}
        """What is needed of each waiting attempt's record, which is slow to read."""
        self._failures: dict[str, str] = {}

    def find(
        self, user: str | None, is_wanted: Callable[[Record], bool], limit: int = sys.maxsize
    ) -> list[Record]:
        """List the waiting runs with their `questions`, latest first. This blocks."""
        rows = ctxflow.Runs(user).list(waiting=True, limit=sys.maxsize)
        if user is None:
            keys = {(row["run_id"], row["attempts"]) for row in rows}
            self._known = {key: each for key, each in self._known.copy().items() if key in keys}
        found = []
        for row in [row for row in rows if is_wanted(row)][:limit]:
            key = row["run_id"], row["attempts"]
            with suppress(ctxflow.InputError):  # It has just been deleted, or is damaged.
                if (known := self._known.get(key)) is None:
                    record = ctxflow.Runs().show(row["run_id"], tokens=False)
                    known = self._known[key] = {name: record[name] for name in _KEPT_KEYS}
                found.append(known)
        return found

    def flow_of(self, record: Record) -> "ctxflow.Flow | None":
        """Return the served flow that a run belongs to, and not one that only shares its name."""
        flow = self._flows.by_name.get(record["flow"])
        if flow is None or record["confined"] or record["hash"] == flow.hash:
            return flow
        return flow if Path(record["file"]) in flow.files else None

    async def resume(self, record: Record, caller: Caller, **options: Any) -> LiveRun:
        """Start a recorded run's next attempt."""
        if (flow := self.flow_of(record)) is None:
            raise ApiError(409, f"the run's flow `{record['flow']}` is not served here", "run_id")
        self._runs.check_capacity(caller)
        return await self._runs.start(
            flow,
            {},
            resume=record["run_id"],
            user=record["user"],
            session=record["session"],
            save=record["user"].rpartition("/")[2] != ANONYMOUS,
            model=model_overrides_for(flow, self._models),
            **options,
        )

    async def follow_time_limits(self) -> None:
        """Continue each served run when the time for one of its questions is up, forever."""
        while True:
            self._runs.has_new_deadline.clear()
            pause = _POLL_SECONDS
            with suppress(ctxflow.StoreError):  # /readyz reports that, and this is tried again.
                pause = min(pause, await self._resume_due())
            with suppress(TimeoutError):
                await asyncio.wait_for(self._runs.has_new_deadline.wait(), pause)

    async def _resume_due(self) -> float:
        """Continue the runs that are due, and return the seconds until the next one is."""
        served, pauses = self._flows.by_name, [_POLL_SECONDS]
        for record in await asyncio.to_thread(self.find, None, lambda row: row["flow"] in served):
            ends = filter(None, (each["expires_at"] for each in record["questions"]))
            left = [datetime.fromisoformat(each).timestamp() + 0.01 - time.time() for each in ends]
            if left and record["confined"]:
                pauses.append(min(left) if min(left) > 0 else await self._try_resuming(record))
        return min(pauses)

    async def _try_resuming(self, record: Record) -> float:
        """Continue a run that is due, and return the seconds until it is worth another look."""
        run_id = record["run_id"]
        try:
            await self.resume(record, Caller(), answers={})
        except ApiError:  # The service is full.
            return _RETRY_SECONDS
        except ctxflow.NotReadyError:
            pass  # Another replica was first, or an answer was.
        except ctxflow.CtxflowError as error:
            if self._failures.get(run_id) != str(error):
                self._failures[run_id] = str(error)
                log.error("%s", f"run {run_id} is past its time limit, but cannot go on: {error}")
        return _POLL_SECONDS
