"""The service's state, and the request bodies and helpers that its routes share."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request
from pydantic import BaseModel, ConfigDict, Field

import ctxflow
from ctxflow_cli.option_values import model_overrides_for
from ctxflow_cli.service.access import ApprovalPolicy, Caller, Tokens
from ctxflow_cli.service.errors import ApiError
from ctxflow_cli.service.flows import Flows
from ctxflow_cli.service.metrics import Metrics
from ctxflow_cli.service.redaction import redacted, redacted_report
from ctxflow_cli.service.run_registry import LiveRun, RunRegistry
from ctxflow_cli.service.scope import Scope, scope_of
from ctxflow_cli.service.tenant_usage import TenantUsage
from ctxflow_cli.service.uploads import Uploads
from ctxflow_cli.service.waiting_runs import WaitingRuns

T = TypeVar("T")

TIMEZONE = "The user's time zone, such as Asia/Shanghai or +08:00. Default: the server's."


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Addressed(Body):
    flow: str = Field(description="The flow's name.")
    user: str | None = Field(
        default=None, description="Required with a session, unless the token is limited to a user."
    )
    session: str | None = None
    client: str | None = Field(
        default=None, description="The calling application. Saved context is private to it."
    )
    timezone: str | None = Field(default=None, description=TIMEZONE)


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
    tokens: Tokens
    usage: TenantUsage
    approvals: ApprovalPolicy
    waiting: WaitingRuns


class ApiRequest:
    """One HTTP request, with its caller and the operations that routes perform for it."""

    def __init__(self, request: Request, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self.raw = request
        self.service: Service = request.app.state.service
        self.caller: Caller = request.scope["caller"]

    @property
    def flows(self) -> dict[str, "ctxflow.Flow"]:
        """The flows that the caller may use, by name."""
        return {n: flow for n, flow in self.service.flows.by_name.items() if self.caller.may_use(n)}

    def flow(self, name: str, field: str = "flow") -> "ctxflow.Flow":
        """Return the flow with this name, or raise a 404 that blames the request's `field`."""
        if name not in (known := self.flows):
            message = f"`{field}` must be one of these flows: {', '.join(known)}"
            if not known:
                message = "none of the flows that this token may use is served"
            raise ApiError(404, message, field, code=f"{field}_not_found")
        return known[name]

    def caller_options(self, body: Addressed, *, needs_user: bool = False) -> dict[str, Any]:
        """Return the arguments that tell a flow's methods who is calling, and with which model."""
        flow, scope = self.flow(body.flow), scope_of(self.raw, vars(body))
        return {
            "user": self.caller.user(scope.user, scope.session, required=needs_user),
            "session": scope.session,
            "client": scope.client,
            "timezone": body.timezone,
            "model": model_overrides_for(flow, self.service.models),
        }

    def stored_context(self, in_body: Mapping[str, str | None]) -> tuple[str, str | None]:
        """Return the user and session for a route that acts on their context for every client."""
        scope = scope_of(self.raw, in_body)
        if self.caller.flows is not None:
            raise ApiError(403, "this token is limited to some flows, and this acts for all flows")
        if scope.client is not None:
            raise ApiError(400, "this route acts for all clients; name no `client`", "client")
        return self.caller.user(scope.user, required=True), scope.session

    def refuse_other_scopes(self) -> None:
        """Refuse a misspelt `user` or `session`, since ignoring one would widen a deletion."""
        if unknown := [name for name in self.raw.query_params if name not in ("user", "session")]:
            message = f"unknown parameter `{unknown[0]}`; give only `user` and `session`"
            raise ApiError(400, message, unknown[0])
        for name in self.raw.headers:
            if (
                name.startswith("x-ctxflow-")
                and name.removeprefix("x-ctxflow-") not in Scope._fields
            ):
                raise ApiError(400, f"unknown header `{name}`; is it X-Ctxflow-Session?", name)

    def live_run(self, run_id: str) -> LiveRun | None:
        """Return a run that this process holds, if it is within the request's scope."""
        run = self.service.runs.find(run_id, self.caller)
        return run if run and self._is_in_scope(run.user, run.session) else None

    def _is_in_scope(self, user: str, session: str | None) -> bool:
        scope = scope_of(self.raw, {})
        return scope.user in (None, user) and scope.session in (None, session)

    async def start(self, body: Started, **options: Any) -> LiveRun:
        flow, caller_options = self.flow(body.flow), self.caller_options(body)
        inputs = await self.service.uploads.resolved(flow, body.inputs, caller_options["user"])
        self.service.runs.check_capacity(self.caller)
        # Anonymous runs save nothing, or one anonymous caller would see another's notes.
        saves = caller_options["user"] != self.caller.anonymous
        run = await self.service.runs.start(flow, inputs, save=saves, **caller_options, **options)
        self.raw.scope["logged"] = {"flow": flow.name, "run_id": run.handle.run_id}
        return run

    def after_response(self, action: Callable[[], object]) -> None:
        """Act when the response ends, as a streamed one does early if the client leaves."""
        self._cleanup.callback(action)

    async def while_connected(self, work: Awaitable[T], run: LiveRun | None = None) -> T:
        """Await `work`. If the client disconnects first, cancel both the work and `run`."""
        task = asyncio.ensure_future(work)
        disconnected = asyncio.ensure_future(self._until_disconnected())
        try:
            await asyncio.wait([task, disconnected], return_when=asyncio.FIRST_COMPLETED)
            if task.done():
                return task.result()
            raise ApiError(499, "the client has left")
        finally:
            disconnected.cancel()
            if task.cancel() and run:
                run.handle.cancel()

    async def _until_disconnected(self) -> None:
        while (await self.raw.receive())["type"] != "http.disconnect":
            pass

    async def find(self, run_id: str) -> LiveRun | None:
        """Return a run that this process holds, or None.

        An ended run's record is checked too, since another process may have deleted or resumed it.
        """
        run = self.live_run(run_id)
        if run and run.result and run.result.recorded:
            error = (await self.record(run_id))["error"]
            if run.result.error and error != redacted(run.result.error):
                return None
        return run

    async def record(self, run_id: str) -> dict[str, Any]:
        """Return a run's state from its record, for an older run or one on another replica."""
        found = await self.full_record(run_id)
        return redacted_report({key: found[key] for key in _RECORD_KEYS}) | {"waiting_for": []}

    async def full_record(self, run_id: str, *, for_approver: bool = False) -> dict[str, Any]:
        """Return all of a run's record, or raise a 404 if the request may not reach it.

        With `for_approver`, it may be that of a user whose data the caller must not be sent.
        """
        caller = self.caller
        try:
            if len(run_id) != 32:
                raise ctxflow.InputError
            found = await asyncio.to_thread(ctxflow.Runs().show, run_id, tokens=False)
            is_own = caller.may_see(found["user"])
            is_allowed = is_own and self._is_in_scope(found["user"], found["session"])
            is_allowed |= for_approver and caller.is_approver_of(found["user"])
            if not (is_allowed and caller.may_use(found["flow"])):
                raise ctxflow.InputError
        except ctxflow.InputError:
            raise ApiError(404, "there is no run with this id", "run_id") from None
        return found


_RECORD_KEYS = (
    *("run_id", "flow", "user", "status", "output", "error", "questions"),
    *("slots", "steps", "usage", "changed_files", "notices"),
)


async def _current_request(request: Request) -> AsyncIterator[ApiRequest]:
    with ExitStack() as cleanup:  # FastAPI leaves this block once the response has been sent.
        yield ApiRequest(request, cleanup)


CurrentRequest = Annotated[ApiRequest, Depends(_current_request)]
