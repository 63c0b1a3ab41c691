"""Many runs of one flow, which share their common slots and their rate limits."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ctxflow.api.flow import Flow
from ctxflow.api.setup.options import Launch, Picked
from ctxflow.api.setup.resume import resumed
from ctxflow.cache.batch_slots import SharedSlots
from ctxflow.concurrency.threads import engine_threads
from ctxflow.data.result import Result
from ctxflow.errors import InputError
from ctxflow.journal import reader
from ctxflow.models.rate_limits import EVERY, RateLimits
from ctxflow.runtime.event_stream import Listener
from ctxflow.store import runs
from ctxflow.store.database import run_records
from ctxflow.tools.approvals import check_grants

Rate = float | Mapping[str, float] | None


class Batch:
    """Use it on one event loop. How many rows run at once is up to the caller."""

    def __init__(
        self,
        flow: Flow,
        *,
        model: Picked = None,
        user: str | None = None,
        allow: str | Iterable[str] = (),
        cache: bool = False,
        record: bool = True,
        requests_per_minute: Rate = None,
        tokens_per_minute: Rate = None,
    ) -> None:
        """A rate is one number for each model, or a mapping from aliases, names or `*`."""
        flow._compiled.reader(user, None, None)
        self._flow = flow
        names = flow.models(model)
        rates = _by_model(requests_per_minute, names), _by_model(tokens_per_minute, names)
        self._launch = Launch(
            model=model,
            user=user,
            allow=check_grants(allow),
            cache=cache,
            record=record,
            rate_limits=RateLimits(*rates) if any(rates) else None,
            shared=SharedSlots(),
        )

    async def arun(
        self,
        inputs: Mapping[str, Any],
        *,
        run_id: str | None = None,
        on_event: Listener | None = None,
    ) -> Result:
        """A `run_id` that is on record is resumed, and taken over from whoever was running it."""
        launch = replace(self._launch, inputs=inputs, run_id=run_id, on_event=on_event)
        if run_id is not None and not re.fullmatch("[0-9a-f]{32}", run_id):
            raise InputError("a run's id must be 32 of the characters 0-9 and a-f")
        if run_id and launch.record and (earlier := await engine_threads.run(partial(_of, run_id))):
            launch = resumed(self._flow._compiled, launch, earlier, None, takes_over=True)
        return await self._flow._execute(launch)


def _of(run_id: str) -> reader.Recording | None:
    if not run_records().exists:
        return None
    with run_records().reading() as db:
        return next((reader.read(db, row) for row in runs.find(db, {"id": run_id}, 1)), None)


def _by_model(rate: Rate, names: Mapping[str, str]) -> dict[str, float]:
    rates = rate if isinstance(rate, Mapping) else {} if rate is None else {EVERY: rate}
    for name, limit in rates.items():
        if not isinstance(limit, int | float) or not limit > 0:
            raise InputError(f"a rate limit must be a number above 0, not {limit}")
        if name not in (EVERY, *names, *names.values()) and "/" not in name:
            known = ", ".join(names)
            raise InputError(f"the flow has no model `{name}` to limit; name one of {known}")
    return {names.get(name, name): limit for name, limit in rates.items()}
