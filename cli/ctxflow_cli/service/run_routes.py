"""Runs, and the files that they are given."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Form, Header, Response, UploadFile
from pydantic import Field

from ctxflow_cli.service.errors import ApiError, Json
from ctxflow_cli.service.run_registry import LiveRun
from ctxflow_cli.service.state import ApiRequest, Body, CurrentRequest, Started
from ctxflow_cli.service.streaming import (
    JSON_OR_EVENTS,
    KEEP_ALIVE,
    event_response,
    json_event,
    run_event,
)

router = APIRouter(tags=["runs"])

_POLL_SECONDS = 0.5


class NewRun(Started):
    wait: bool = Field(False, description="Answer with the result. Leaving cancels the run.")
    stream: bool = Field(False, description="Answer with the run's events. Leaving cancels it.")


class Value(Body):
    value: Any


@router.get("/v1/flows")
async def list_flows(visit: CurrentRequest) -> Json:
    """The flows, with their inputs."""
    keys = ("type", "required", "description", "choices")
    flows = [
        {
            "name": name,
            "inputs": {n: {k: getattr(i, k) for k in keys} for n, i in flow.inputs.items()},
        }
        for name, flow in visit.service.flows.by_name.items()
    ]
    return Json({"flows": flows})


@router.post("/v1/files", status_code=201)
async def upload(
    visit: CurrentRequest, file: UploadFile, user: Annotated[str | None, Form()] = None
) -> Json:
    """Its `id` can be a file input of this user's runs, until it has not been used for an hour."""
    owner, add = visit.caller.user(user), visit.service.uploads.add
    return Json(
        await asyncio.to_thread(add, owner, file.filename or "", file.file, file.size or 0), 201
    )


@router.post("/v1/runs", status_code=202, responses=JSON_OR_EVENTS)
async def start_run(visit: CurrentRequest, body: NewRun) -> Response:
    """A run that fails is no error of the request: look at its `status`."""
    active = await visit.start(body)
    if body.stream:
        visit.cancel_after_response(active)
        return event_response(_events(active, 0))
    if body.wait:
        await visit.while_connected(active.handle.result(), active)
    return Json(active.state(), 200 if body.wait else 202)


@router.get("/v1/runs/{run_id}")
async def read_run(visit: CurrentRequest, run_id: str) -> Json:
    active = await visit.find(run_id)
    return Json(active.state() if active else await visit.record(run_id))


@router.get("/v1/runs/{run_id}/events", responses=JSON_OR_EVENTS)
async def follow_run(
    visit: CurrentRequest, run_id: str, last_event_id: Annotated[int, Header(ge=-1)] = -1
) -> Response:
    """From the first event, or the one after `Last-Event-ID`. Leaving does not cancel the run."""
    if active := await visit.find(run_id):
        return event_response(_events(active, last_event_id + 1))
    return event_response(_ending(visit, await visit.record(run_id)))


@router.post("/v1/runs/{run_id}/cancel")
async def cancel_run(visit: CurrentRequest, run_id: str) -> Json:
    if active := await visit.find(run_id):
        active.handle.cancel()
        await active.handle.result()
        return Json(active.state())
    if (found := await visit.record(run_id))["status"] == "running":
        raise ApiError(409, "another process has this run; send this to the one that started it")
    return Json(found)


@router.put("/v1/runs/{run_id}/slots/{slot}", status_code=204)
async def fill_slot(visit: CurrentRequest, run_id: str, slot: str, body: Value) -> None:
    """Give an `outside` slot its value, for this run or instance alone."""
    open_here(visit, run_id).handle.fill(slot, body.value)


def open_here(visit: ApiRequest, run_id: str) -> LiveRun:
    if active := visit.service.runs.find(run_id, visit.caller):
        return active
    raise ApiError(404, "this process has no such run or instance; it may have expired", "run_id")


async def _events(active: LiveRun, start: int) -> AsyncIterator[bytes]:
    async for each in active.follow(start):
        yield run_event(*each) if each else KEEP_ALIVE


async def _ending(visit: ApiRequest, found: dict[str, Any]) -> AsyncIterator[bytes]:
    while found["status"] == "running":
        yield KEEP_ALIVE
        await asyncio.sleep(_POLL_SECONDS)
        try:
            found = await visit.record(found["run_id"])
        except ApiError:  # It has been deleted.
            return
    yield json_event({"result": found}, "RunFinished")
