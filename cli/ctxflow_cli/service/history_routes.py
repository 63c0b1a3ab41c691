"""Routes that list a user's sessions and runs, and give the report of a run."""

import asyncio
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import PurePath
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response

import ctxflow
from ctxflow_cli.reports.formatting import Record, as_text
from ctxflow_cli.reports.page import render_page
from ctxflow_cli.service.errors import Json
from ctxflow_cli.service.page_routes import REPORT_HEADERS
from ctxflow_cli.service.redaction import redacted_report
from ctxflow_cli.service.scope import scope_of
from ctxflow_cli.service.state import ApiRequest, CurrentRequest

router = APIRouter(tags=["history"])

Limit = Annotated[int, Query(ge=1, le=1000)]

_RUNS_SEARCHED = 200
_RECORDS_READ = 20
_TITLE_CHARACTERS = 80


@router.get("/v1/runs")
async def list_runs(
    request: CurrentRequest,
    user: str | None = None,
    session: str | None = None,
    flow: str | None = None,
    limit: Limit = 50,
) -> Json:
    """List a user's recorded runs, latest first."""
    runs, session = ctxflow.Runs(_user(request)), scope_of(request.raw, {}).session
    names = [request.flow(flow).name] if flow else request.caller.flows or [None]

    def latest() -> list[dict[str, Any]]:
        found = (run for name in names for run in runs.list(name, session=session, limit=limit))
        return sorted(found, key=_time("started_at"), reverse=True)[:limit]

    return Json({"runs": await asyncio.to_thread(latest)})


@router.get(
    "/v1/runs/{run_id}/report",
    responses={200: {"content": {"application/json": {}, "text/html": {}}}},
)
async def read_report(
    request: CurrentRequest,
    run_id: str,
    format: Literal["json", "html"] = "json",
    language: Literal["en", "zh"] = "en",
) -> Response:
    """Return what `ctxflow runs show` gives with --json or --html, without the server's paths."""
    owner = (await request.full_record(run_id))["user"]
    # It is read again as its owner, so that its prompts are compared with nobody else's.
    record = redacted_report(await asyncio.to_thread(ctxflow.Runs(owner).show, run_id))
    record |= {"file": PurePath(record["file"]).name, "workspace": None}
    record["inputs"] = _shown_inputs(request.flows.get(record["flow"]), record["inputs"])
    if format == "json":
        return Json(record)
    page = await asyncio.to_thread(render_page, record, language)
    return Response(page, media_type="text/html", headers=REPORT_HEADERS)


@router.get("/v1/sessions")
async def list_sessions(
    request: CurrentRequest, flow: str, user: str | None = None, limit: Limit = 50
) -> Json:
    """List a user's sessions with a flow, latest first, each with the `status` of its last run."""
    served, owner = request.flow(flow), _user(request)

    def latest() -> list[dict[str, Any]]:
        found = {s["session"]: s for s in ctxflow.UserContext(owner).sessions(served, limit)}
        runs = _recorded(served, owner, None)
        unsaved = {r["session"]: r for r in runs[::-1] if r["session"] not in found}
        for name, run in [*unsaved.items()][-_RECORDS_READ:]:
            title = _unsaved_exchange(served, run)["message"][:_TITLE_CHARACTERS]
            found[name] = {"session": name, "title": title, "last_at": run["started_at"]}
        statuses = {run["session"]: run["status"] for run in runs[::-1]}
        listed = [each | {"status": statuses.get(name)} for name, each in found.items()]
        return sorted(listed, key=_time("last_at"), reverse=True)[:limit]

    return Json({"sessions": await asyncio.to_thread(latest)})


@router.get("/v1/exchanges")
async def list_exchanges(
    request: CurrentRequest, flow: str, session: str, user: str | None = None
) -> Json:
    """List a session's messages with their answers, and with its runs that have saved none."""
    served, owner = request.flow(flow), _user(request)
    # A run is looked for in the order in which it moves: from this process to the turns.
    live = [run for run in request.service.runs.open_for(owner, session) if run.flow == flow]

    def stored() -> dict[str, dict[str, Any]]:
        runs = _recorded(served, owner, session)
        found = _saved_exchanges(ctxflow.UserContext(owner, session).turns(served))
        for run in [run for run in runs if run["run_id"] not in found][:_RECORDS_READ]:
            found[run["run_id"]] = _unsaved_exchange(served, run)
        for run in (run for run in runs if run["run_id"] in found):
            found[run["run_id"]] |= {"status": run["status"], "at": run["started_at"]}
        return found

    found = await asyncio.to_thread(stored)
    for run in (run for run in live if run.handle.run_id not in found):
        now = datetime.now().astimezone().isoformat()
        summary = {"run_id": run.handle.run_id, "status": "running", "started_at": now}
        found[run.handle.run_id] = _exchange(served, summary, run.inputs)
    return Json({"exchanges": sorted(found.values(), key=_time("at"))})


def _user(request: ApiRequest) -> str:
    return request.caller.user(scope_of(request.raw, {}).user, required=True)


def _time(key: str) -> Any:
    return lambda each: datetime.fromisoformat(each[key]).timestamp()


def _recorded(flow: "ctxflow.Flow", user: str, session: str | None) -> list[dict[str, Any]]:
    """List the flow's latest runs that have a session, and its waiting ones however old."""
    listed = partial(ctxflow.Runs(user).list, flow.name, session=session, limit=_RUNS_SEARCHED)
    runs = {run["run_id"]: run for run in (*listed(), *listed(waiting=True))}.values()
    return [run for run in runs if run["session"] and not run["replay_of"]]


def _saved_exchanges(turns: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Pair each of the user's turns with the last answer to it, by the id of its run or turn."""
    found: dict[str, dict[str, Any]] = {}
    exchange: dict[str, Any] = {}
    for turn in turns:
        is_question = turn["role"] == "user"
        is_answer = turn["role"] == "assistant" and not turn.get("tool_calls")
        if is_question or (is_answer and (not exchange or exchange["answer"] is not None)):
            exchange = found[turn["run_id"] or turn["id"]] = {
                "run_id": turn["run_id"],
                "status": "done",
                "at": turn["at"],
                "message": turn["content"] if is_question else "",
                "files": [each["name"] for each in turn.get("attachments", ())],
                "answer": None,
            }
        if is_answer:
            exchange["answer"] = turn["content"]
    return found


def _unsaved_exchange(flow: "ctxflow.Flow", run: Record) -> dict[str, Any]:
    inputs = {}
    with suppress(ctxflow.InputError):  # Its record has just been deleted.
        inputs = ctxflow.Runs().show(run["run_id"], tokens=False)["inputs"]
    return _exchange(flow, run, inputs)


def _exchange(flow: "ctxflow.Flow", run: Record, inputs: Record) -> dict[str, Any]:
    shown = _shown_inputs(flow, inputs)
    return {
        "run_id": run["run_id"],
        "status": run["status"],
        "at": run["started_at"],
        "message": as_text(shown.get(flow.conversation_input or "") or ""),
        "files": [shown[name] for name in flow.attached_inputs if shown.get(name)],
        "answer": None,
    }


def _shown_inputs(flow: "ctxflow.Flow | None", inputs: Record) -> dict[str, Any]:
    """Return a run's inputs, with only the name of each file."""
    files = {name for name, each in flow.inputs.items() if each.type == "file"} if flow else ()
    return {
        name: PurePath(value).name if name in files and isinstance(value, str) else value
        for name, value in inputs.items()
    }
