"""Runs, and the files that they are given."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Form, Header, Response, UploadFile
from pydantic import Field

from ctxflow_cli.service.errors import Json, Problem
from ctxflow_cli.service.run_registry import Active
from ctxflow_cli.service.state import Body, Started, Visit, Visiting
from ctxflow_cli.service.streaming import DOCUMENTED, KEEP_ALIVE, EventSource, event_lines, sent

router = APIRouter(tags=["runs"])

_POLL_SECONDS = 0.5


class NewRun(Started):
    wait: bool = Field(False, description="Answer with the result. Leaving cancels the run.")
    stream: bool = Field(False, description="Answer with the run's events. Leaving cancels it.")


class Value(Body):
    value: Any


@router.get("/v1/flows")
async def list_flows(visit: Visiting) -> Json:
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
    visit: Visiting, file: UploadFile, user: Annotated[str | None, Form()] = None
) -> Json:
    """Its `id` can be a file input of this user's runs, until it has not been used for an hour."""
    owner, add = visit.caller.user(user), visit.service.uploads.add
    return Json(
        await asyncio.to_thread(add, owner, file.filename or "", file.file, file.size or 0), 201
    )


@router.post("/v1/runs", status_code=202, responses=DOCUMENTED)
async def start_run(visit: Visiting, body: NewRun) -> Response:
    """A run that fails is no error of the request: look at its `status`."""
    active = await visit.start(body)
    if body.stream:
        return EventSource(_events(active, 0), active.handle.cancel)
    if body.wait:
        await visit.while_connected(active.handle.result(), active)
    return Json(active.state(), 200 if body.wait else 202)


@router.get("/v1/runs/{run_id}")
async def read_run(visit: Visiting, run_id: str) -> Json:
    active = await visit.find(run_id)
    return Json(active.state() if active else await visit.record(run_id))


@router.get("/v1/runs/{run_id}/events", responses=DOCUMENTED)
async def follow_run(
    visit: Visiting, run_id: str, last_event_id: Annotated[int, Header(ge=-1)] = -1
) -> Response:
    """From the first event, or the one after `Last-Event-ID`. Leaving does not cancel the run."""
    if active := await visit.find(run_id):
        return EventSource(_events(active, last_event_id + 1))
    return EventSource(_ending(visit, await visit.record(run_id)))


@router.post("/v1/runs/{run_id}/cancel")
async def cancel_run(visit: Visiting, run_id: str) -> Json:
    if active := await visit.find(run_id):
        active.handle.cancel()
        await active.handle.result()
        return Json(active.state())
    if (found := await visit.record(run_id))["status"] == "running":
        raise Problem(409, "another process has this run; send this to the one that started it")
    return Json(found)


@router.put("/v1/runs/{run_id}/slots/{slot}", status_code=204)
async def fill_slot(visit: Visiting, run_id: str, slot: str, body: Value) -> None:
    """Give an `outside` slot its value, for this run or instance alone."""
    open_here(visit, run_id).handle.fill(slot, body.value)


def open_here(visit: Visit, run_id: str) -> Active:
    if active := visit.service.runs.find(run_id, visit.caller):
        return active
    raise Problem(404, "this process has no such run or instance; it may have expired", "run_id")


async def _events(active: Active, start: int) -> AsyncIterator[bytes]:
    async for each in active.follow(start):
        yield event_lines(*each) if each else KEEP_ALIVE


async def _ending(visit: Visit, found: dict[str, Any]) -> AsyncIterator[bytes]:
    while found["status"] == "running":
        yield KEEP_ALIVE
        await asyncio.sleep(_POLL_SECONDS)
        try:
            found = await visit.record(found["run_id"])
        except Problem:  # It has been deleted.
            return
    yield sent({"result": found}, "RunFinished")
