"""What the routes share."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request
from pydantic import BaseModel, ConfigDict, Field

import ctxflow
from ctxflow_cli.service.access import ANONYMOUS, Caller
from ctxflow_cli.service.errors import ApiError
from ctxflow_cli.service.flows import Flows
from ctxflow_cli.service.metrics import Metrics
from ctxflow_cli.service.run_registry import LiveRun, RunRegistry
from ctxflow_cli.service.uploads import Uploads

T = TypeVar("T")


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Addressed(Body):
    flow: str = Field(description="The flow's name.")
    user: str | None = Field(
        default=None, description="Needed with a session, unless the token has one."
    )
    session: str | None = None
    client: str | None = Field(
        default=None, description="What is saved is then private to this device."
    )


class Started(Addressed):
    inputs: dict[str, Any] = Field(
        default={}, description="A file input takes the id of an upload."
    )


@dataclass(frozen=True)
class Service:
    flows: Flows
    runs: RunRegistry
    uploads: Uploads
    metrics: Metrics
    models: dict[str, str]


def picks_for(flow: "ctxflow.Flow", models: dict[str, str]) -> dict[str, str]:
    """An alias that the flow lacks is another flow's."""
    own = {}
    for alias, name in models.items():
        with suppress(ctxflow.InputError):
            if alias == "default" or flow.models({alias: name}):
                own[alias] = name
    return own


class ApiRequest:
    """One request."""

    def __init__(self, request: Request, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self.request = request
        self.service: Service = request.app.state.service
        self.caller: Caller = request.scope["caller"]

    def whose(self, body: Addressed, *, needs_user: bool = False) -> dict[str, Any]:
        """As arguments of the flow's methods."""
        flow = self.service.flows.named(body.flow)
        return {
            "user": self.caller.user(body.user, body.session, is_needed=needs_user),
            "session": body.session,
            "client": body.client,
            "model": picks_for(flow, self.service.models),
        }

    async def start(self, body: Started, **options: Any) -> LiveRun:
        flow, whose = self.service.flows.named(body.flow), self.whose(body)
        inputs = self.service.uploads.resolved(flow, body.inputs, whose["user"])
        self.service.runs.check_room(self.caller.only)
        saves = whose["user"] != ANONYMOUS  # Or one stranger's notes would reach the next.
        return await self.service.runs.start(flow, inputs, save=saves, **whose, **options)

    def cancel_after_response(self, active: LiveRun) -> None:
        """Cancel the run when a streamed response ends, as it does early if the client leaves."""
        self._cleanup.callback(active.handle.cancel)

    async def while_connected(self, work: Awaitable[T], active: LiveRun | None = None) -> T:
        """If the client leaves first, the work is cancelled, and so is the `active` run."""
        task, gone = asyncio.ensure_future(work), asyncio.ensure_future(self._leaving())
        try:
            await asyncio.wait([task, gone], return_when=asyncio.FIRST_COMPLETED)
            if task.done():
                return task.result()
            raise ApiError(499, "the client has left")
        finally:
            gone.cancel()
            if task.cancel() and active:
                active.handle.cancel()

    async def _leaving(self) -> None:
        while (await self.request.receive())["type"] != "http.disconnect":
            pass

    async def find(self, run_id: str) -> LiveRun | None:
        """One that has ended may have been deleted through another process."""
        active = self.service.runs.find(run_id, self.caller)
        if active and active.result and active.result.recorded:
            await self.record(run_id)
        return active

    async def record(self, run_id: str) -> dict[str, Any]:
        """For a run that ended a while ago, or that another replica has."""
        try:
            if len(run_id) != 32:
                raise ctxflow.InputError
            found = await asyncio.to_thread(
                ctxflow.Runs(self.caller.only).show, run_id, tokens=False
            )
        except ctxflow.InputError:
            raise ApiError(404, "there is no run with this id", "run_id") from None
        return {key: found[key] for key in _OF_RECORD} | {"waiting_for": []}


_OF_RECORD = (
    *("run_id", "flow", "user", "status", "output", "error"),
    *("slots", "steps", "usage", "changed_files", "notices"),
)


async def _visit(request: Request) -> AsyncIterator[ApiRequest]:
    with ExitStack() as cleanup:  # FastAPI leaves this block once the response has been sent.
        yield ApiRequest(request, cleanup)


CurrentRequest = Annotated[ApiRequest, Depends(_visit)]
