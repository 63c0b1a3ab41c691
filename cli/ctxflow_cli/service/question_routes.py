"""Routes that list a run's open questions, answer them, and continue the run."""

import asyncio
from typing import Any

from fastapi import APIRouter
from pydantic import Field

import ctxflow
from ctxflow_cli.reports.formatting import Record
from ctxflow_cli.service.errors import ApiError, Json
from ctxflow_cli.service.run_registry import LiveRun
from ctxflow_cli.service.scope import scope_of
from ctxflow_cli.service.state import ApiRequest, Body, CurrentRequest

router = APIRouter(tags=["questions"])

_POLL_SECONDS = 0.25
_LISTED_RUNS = 100
_LISTED_KEYS = ("run_id", "flow", "user", "started_at")


class ResumeOptions(Body):
    wait: bool = Field(False, description="Respond when the run ends, or waits again.")


class NewAnswer(ResumeOptions):
    answer: Any = Field(description="Text, or JSON that fits the schema. To approve, true.")
    question: str | None = Field(
        None, description="The question's id or step. An approval always needs its id."
    )
    user: str | None = None


@router.get("/v1/questions")
async def list_questions(request: CurrentRequest, user: str | None = None) -> Json:
    """List the open questions that the caller may answer, in up to 100 runs, latest first."""
    caller, policy = request.caller, request.service.approvals
    if (named := scope_of(request.raw, {}).user) is not None:
        caller.user(named)

    def is_own(run: Record) -> bool:
        return caller.may_see(run["user"]) and named in (None, run["user"])

    def is_wanted(run: Record) -> bool:
        is_served = run["flow"] in flows
        return is_served and (is_own(run) or caller.is_approver_of(run["user"]))

    flows, owner = request.flows, None if caller.approves else caller.only_user or named
    runs = await asyncio.to_thread(request.service.waiting.find, owner, is_wanted, _LISTED_RUNS)
    questions = [
        {key: run[key] for key in _LISTED_KEYS}
        | {"session": run["session"] if is_own(run) else None}
        | each
        for run in runs
        for each in run["questions"]
        if (policy.permits(caller, run["user"]) if each["needs"] else is_own(run))
        and request.service.waiting.flow_of(run)
    ]
    return Json({"questions": questions})


@router.post("/v1/runs/{run_id}/answers", status_code=202)
async def answer(request: CurrentRequest, run_id: str, body: NewAnswer) -> Json:
    """Answer a waiting run's question, or decide on its tool call, and continue the run.

    If other branches of the run are still working, the response waits for them.
    """
    if body.user is not None:
        request.caller.user(body.user)
    while True:
        if body.question:
            record = await request.while_connected(_once_at_rest(request, run_id))
        else:  # Without a name, an answer that waited might reach a later question.
            record = await request.full_record(run_id, for_approver=True)
        question = _question_in(request, record, body)
        by = request.caller.only_user or body.user or scope_of(request.raw, {}).user
        try:
            run = await request.service.waiting.resume(
                record, request.caller, answers={question: body.answer}, answered_by=by
            )
        except ctxflow.NotReadyError:
            latest = await request.full_record(run_id, for_approver=True)
            if (latest["attempts"], latest["status"]) == (record["attempts"], record["status"]):
                raise
            body.question = question  # Another answer has just continued the run.
        else:
            return await _state(request, run, body)


@router.post("/v1/runs/{run_id}/resume", status_code=202)
async def resume(request: CurrentRequest, run_id: str, body: ResumeOptions) -> Json:
    """Continue a run that failed or was interrupted, without repeating its finished calls."""
    record = await request.full_record(run_id)
    if record["status"] not in ("failed", "interrupted"):
        raise ApiError(409, f"the run is {record['status']}, so it cannot be resumed", "run_id")
    return await _state(request, await request.service.waiting.resume(record, request.caller), body)


async def _once_at_rest(request: ApiRequest, run_id: str) -> Record:
    """Return a run's record once no process is working on the run."""
    if run := request.live_run(run_id):
        await run.handle.result()
    while (record := await request.full_record(run_id, for_approver=True))["status"] == "running":
        await asyncio.sleep(_POLL_SECONDS)
    return record


def _question_in(request: ApiRequest, record: Record, body: NewAnswer) -> str:
    """Return the id of the question that an answer is for, if the caller may answer that."""
    caller, user, name = request.caller, record["user"], body.question
    is_own = caller.may_see(user) and body.user in (None, user)

    def named(questions: list[Record]) -> list[Record]:
        known = (each for each in questions if is_own or each["needs"])
        return [each for each in known if name in (None, each["id"], each["step"])]

    if not (found := named(record["questions"])):
        if name and named(record["answers"]):
            raise ApiError(409, "this question has been answered; a second answer changes nothing")
        if not is_own:
            raise ApiError(404, "there is no run with this id", "run_id")
        if record["status"] != "waiting":
            raise ApiError(409, f"the run is not waiting for an answer; it is {record['status']}")
        raise ApiError(404, "the run has no such open question; see its `questions`", "question")
    if found[1:]:
        raise ApiError(400, "several questions are open; give one's id as `question`", "question")
    if found[0]["needs"]:
        _check_approver(request, user, is_named=name == found[0]["id"])
    return str(found[0]["id"])


def _check_approver(request: ApiRequest, user: str, *, is_named: bool) -> None:
    if not request.service.approvals.permits(request.caller, user):
        raise ApiError(403, "this caller may not approve this tool call; an approver must decide")
    if not is_named:
        problem = "give the approval's id as `question`, so that what runs is what you have seen"
        raise ApiError(400, problem, "question")


async def _state(request: ApiRequest, run: LiveRun, body: ResumeOptions) -> Json:
    """Report a continued run. Disconnecting never cancels it, and an approver sees no result."""
    request.raw.scope["logged"] = {"flow": run.flow, "run_id": run.handle.run_id}
    if body.wait:
        await request.while_connected(run.handle.result())
    state = run.state()
    if not request.caller.may_see(run.user):
        state = {key: state[key] for key in ("run_id", "status")}
    return Json(state, 200 if body.wait else 202)
