"""Routes that start, follow and cancel runs, and upload their files."""

import asyncio
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Form, Header, Response, UploadFile
from pydantic import Field

import ctxflow
from ctxflow_cli.service import remote_cancel
from ctxflow_cli.service.errors import ApiError, Json
from ctxflow_cli.service.run_registry import LiveRun
from ctxflow_cli.service.scope import scope_of
from ctxflow_cli.service.state import ApiRequest, Body, CurrentRequest, Started
from ctxflow_cli.service.streaming import (
    JSON_OR_EVENTS,
    KEEP_ALIVE,
    event_response,
    json_event,
    run_event,
)
from ctxflow_cli.service.writer_threads import writing

router = APIRouter(tags=["runs"])

_POLL_SECONDS = 0.5
_CANCEL_SECONDS = 5


class NewRun(Started):
    wait: bool = Field(False, description="Respond with the result. Disconnecting cancels the run.")
    stream: bool = Field(
        False, description="Respond with the run's events. Disconnecting cancels the run."
    )


class Value(Body):
    value: Any


@router.post("/v1/files", status_code=201)
async def upload(
    request: CurrentRequest, file: UploadFile, user: Annotated[str | None, Form()] = None
) -> Json:
    """Upload a file, and return an `id` to pass as a file input of this user's runs.

    The file is deleted once it has been unused for an hour.
    """
    owner = request.caller.user(scope_of(request.raw, {"user": user}).user)
    add = partial(request.service.uploads.add, owner, file.filename or "", file.file, shares=True)
    return Json(await writing(partial(add, file.size or 0)), 201)


@router.post("/v1/runs", status_code=202, responses=JSON_OR_EVENTS)
async def start_run(request: CurrentRequest, body: NewRun) -> Response:
    """Start a run. A failed run is not an HTTP error, so check the response's `status`."""
    run = await request.start(body)
    if body.stream:
        request.after_response(run.handle.cancel)
        return event_response(_events(run, 0))
    if body.wait:
        await request.while_connected(run.handle.result(), run)
    return Json(run.state(), 200 if body.wait else 202)


@router.get("/v1/runs/{run_id}")
async def read_run(request: CurrentRequest, run_id: str) -> Json:
    """Return a run's status, and its result if it has ended."""
    run = await request.find(run_id)
    return Json(run.state() if run else await request.record(run_id))


@router.get("/v1/runs/{run_id}/events", responses=JSON_OR_EVENTS)
async def follow_run(
    request: CurrentRequest, run_id: str, last_event_id: Annotated[int, Header(ge=-1)] = -1
) -> Response:
    """Stream a run's events, from the first or from the one after `Last-Event-ID`.

    Disconnecting does not cancel the run.
    """
    if run := await request.find(run_id):
        return event_response(_events(run, last_event_id + 1))
    return event_response(_final_event(request, await request.record(run_id)))


@router.post("/v1/runs/{run_id}/cancel")
async def cancel_run(request: CurrentRequest, run_id: str) -> Json:
    """End a run that is running, or that waits for an answer."""
    if run := await request.find(run_id):
        run.handle.cancel()
        if (await run.handle.result()).status != "waiting":
            return Json(run.state())
    has_replicas = ctxflow.Blobs.are_shared()
    found = await (_cancel_elsewhere(request, run_id) if has_replicas else request.record(run_id))
    if found["status"] == "waiting":
        await writing(partial(ctxflow.Runs().cancel, run_id))
        found |= {"status": "failed", "error": "interrupted", "questions": []}
    if found["status"] == "running":
        raise ApiError(409, "another process has this run; send this to the one that started it")
    return Json(found)


async def _cancel_elsewhere(request: ApiRequest, run_id: str) -> dict[str, Any]:
    """Ask whichever replica has a run to cancel it, and return its state once it has."""
    try:
        found = await request.record(run_id)
    except ApiError:  # A run that has just begun has no record yet.
        await asyncio.sleep(_POLL_SECONDS)
        found = await request.record(run_id)
    if found["status"] == "running":
        await remote_cancel.request_cancel(run_id)
    deadline = time.monotonic() + _CANCEL_SECONDS
    while found["status"] == "running" and time.monotonic() < deadline:
        await asyncio.sleep(remote_cancel.POLL_SECONDS)
        found = await request.record(run_id)
    return found | {"status": "failed"} if found["status"] == "interrupted" else found


@router.put("/v1/runs/{run_id}/slots/{slot}", status_code=204)
async def fill_slot(request: CurrentRequest, run_id: str, slot: str, body: Value) -> None:
    """Set an `outside` slot's value, for this run or instance only."""
    require_live_run(request, run_id).handle.fill(slot, body.value)


def require_live_run(request: ApiRequest, run_id: str) -> LiveRun:
    """Return a run or instance that this process holds, or raise a 404."""
    if run := request.live_run(run_id):
        return run
    raise ApiError(404, "this process has no such run or instance; it may have expired", "run_id")


async def _events(run: LiveRun, start: int) -> AsyncIterator[bytes]:
    async for each in run.follow(start):
        yield run_event(*each) if each else KEEP_ALIVE


async def _final_event(request: ApiRequest, found: dict[str, Any]) -> AsyncIterator[bytes]:
    """Poll the record of a run that this process does not hold, and send its final event."""
    while found["status"] == "running":
        yield KEEP_ALIVE
        await asyncio.sleep(_POLL_SECONDS)
        try:
            found = await request.record(found["run_id"])
        except ApiError:  # The record has been deleted.
            return
    yield json_event({"result": found}, "RunFinished")
