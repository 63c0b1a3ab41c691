"""Context, for agents that call their own model."""

import asyncio
import uuid
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field

import ctxflow
from ctxflow_cli.service.errors import ApiError, Json, about
from ctxflow_cli.service.run_routes import Value, open_here
from ctxflow_cli.service.state import Addressed, Body, CurrentRequest, Started

router = APIRouter(tags=["context"])


class NewTurn(Addressed):
    question: str
    answer: str
    id: Annotated[str, Field(max_length=200)] | None = Field(
        None, description="With one, the same request can be sent again safely."
    )
    at: str | None = Field(None, description="When it was said, in ISO 8601. Default: now.")


class NewInstance(Started):
    steps: list[str] | None = Field(
        None, description="Those whose model you call yourself. Default: every required model step."
    )


class StepResult(Body):
    text: str


class Pushed(Addressed, Value):
    pass


class Rebuilding(Body):
    user: str | None = None
    session: str | None = None
    flow: str | None = Field(None, description="Its models then make memories and summaries again.")


@router.post("/v1/turns")
async def write_turn(visit: CurrentRequest, body: NewTurn) -> Json:
    """Store a question and its answer, and start preparing the session's next context."""
    turn, said = body.id or uuid.uuid4().hex, {"user": body.question, "assistant": body.answer}
    messages = [
        {"id": f"{turn}-{r}", "role": r, "content": text, "at": body.at} for r, text in said.items()
    ]
    flow = visit.service.flows.named(body.flow)
    with about("at" if body.at else "id"):
        return Json(await flow.aadd_turns(messages, **visit.whose(body)))


@router.post("/v1/notices")
async def notify(visit: CurrentRequest, body: Addressed) -> Json:
    """Say that a session has a new turn. It is read through the flow's `conversation.source`."""
    return Json(await visit.service.flows.named(body.flow).aread_source(**visit.whose(body)))


@router.put("/v1/slots/{slot}", status_code=204)
async def push_slot(visit: CurrentRequest, slot: str, body: Pushed) -> None:
    """Give an `outside` slot its value, for a user or one session, until the next is pushed."""
    flow = visit.service.flows.named(body.flow)
    whose = visit.whose(body, needs_user=True)
    with about("slot"):
        await flow.apush(slot, body.value, **whose)
    for active in visit.service.runs.open_for(whose["user"], body.session):
        if active.flow == flow.name and body.client is None:  # It would soon find it by itself.
            with suppress(ctxflow.CtxflowError):
                active.handle.fill(slot, body.value)


@router.post("/v1/instances", status_code=201)
async def open_instance(visit: CurrentRequest, body: NewInstance) -> Json:
    """Open the context for a new query. Its producers start at once."""
    with about("steps"):
        active = await visit.start(body, outside_steps=True if body.steps is None else body.steps)
    return Json(active.state(), 201)


@router.get("/v1/instances/{run_id}/steps/{step}/messages")
async def get_messages(
    visit: CurrentRequest,
    run_id: str,
    step: str,
    timeout: Annotated[float, Query(gt=0, le=600)] = 60,
) -> Json:
    """The step's assembled messages. This waits only as the step itself would."""
    handle = open_here(visit, run_id).handle
    if step in handle.waiting_for:
        return Json(await handle.messages(step))
    try:
        return Json(await visit.while_connected(asyncio.wait_for(handle.messages(step), timeout)))
    except TimeoutError:
        raise ApiError(
            409, "the step's slots were not ready by `timeout`; ask again", "timeout"
        ) from None


@router.post("/v1/instances/{run_id}/steps/{step}/result")
async def hand_back(visit: CurrentRequest, run_id: str, step: str, body: StepResult) -> Json:
    """It answers when the next step is ready, or when the run has ended and its turn is saved."""
    active = open_here(visit, run_id)
    await visit.while_connected(active.handle.reply(step, body.text))
    return Json(active.state())


@router.delete("/v1/instances/{run_id}", status_code=204)
async def close_instance(visit: CurrentRequest, run_id: str) -> None:
    """Give it up. No turn is saved."""
    handle = open_here(visit, run_id).handle
    handle.cancel()
    await handle.result()


@router.get("/v1/context")
async def show_context(
    visit: CurrentRequest, user: str | None = None, session: str | None = None
) -> Json:
    """What is stored for a user; with a session, its turns too."""
    stored = ctxflow.UserContext(visit.caller.user(user, is_needed=True), session)
    return Json(await asyncio.to_thread(stored.show))


@router.post("/v1/context/rebuild")
async def rebuild_context(visit: CurrentRequest, body: Rebuilding) -> Json:
    """Index the turns afresh and drop their summaries."""
    user, flow = visit.caller.user(body.user, is_needed=True), None
    options: dict[str, Any] = {}
    if body.flow is not None:
        flow = visit.service.flows.named(body.flow)
        options["model"] = visit.whose(Addressed(flow=body.flow, user=user))["model"]
    stored = ctxflow.UserContext(user, body.session)
    return Json(await asyncio.to_thread(stored.rebuild, flow, **options))


@router.delete("/v1/context")
async def delete_context(
    visit: CurrentRequest, user: str | None = None, session: str | None = None
) -> Json:
    """Remove a user's context, or one session's, with its open runs and their records."""
    for name in visit.request.query_params.keys() - {"user", "session"}:
        raise ApiError(
            400, f"`{name}` is no parameter; a misspelt `session` would delete all", name
        )
    if await visit.request.body():
        raise ApiError(400, "give `user` and `session` in the query, and send no body", "body")
    owner, service = visit.caller.user(user, is_needed=True), visit.service
    stored = ctxflow.UserContext(owner, session)
    await service.runs.cancel(owner, session)
    count = await asyncio.to_thread(stored.delete)
    service.runs.forget(owner)
    service.uploads.drop(owner if session is None else None)
    return Json({"deleted": count})
