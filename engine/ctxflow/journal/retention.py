"""Decides how long a run's record is kept."""

import os
import time

from ctxflow.data.durations import parse_duration
from ctxflow.errors import InputError
from ctxflow.store.runs import Row

_WHILE_RUNNING_SECONDS = 3600.0


def keep_seconds(configured: float) -> float:
    """Return CTXFLOW_KEEP_RUNS in seconds, or else what the user's config says."""
    written = os.environ.get("CTXFLOW_KEEP_RUNS", "").strip()
    try:
        if written:
            return 0.0 if written == "0" else parse_duration(written)
    except ValueError:
        raise InputError("CTXFLOW_KEEP_RUNS must be a duration, such as 30d, or 0") from None
    return configured


def expiry_of(row: Row, *, seconds: float, latest: float, has_waited: bool) -> float:
    """Return when a record expires. The `seconds` do not count while its run waits for a person.

    `latest` is the limit that the conversation's `retention` sets, which holds in any case.
    """
    if row.status == "waiting":
        return latest
    if not has_waited:
        return row.expires
    at_least = _WHILE_RUNNING_SECONDS if row.status == "running" else 0.0
    return min(time.time() + max(seconds, at_least), latest)
