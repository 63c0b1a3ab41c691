"""Routes that say which flows a caller may use, and what else their token allows."""

from pathlib import Path
from typing import Any

from fastapi import APIRouter

import ctxflow
from ctxflow_cli.service.errors import Json
from ctxflow_cli.service.redaction import redacted
from ctxflow_cli.service.state import ApiRequest, CurrentRequest

router = APIRouter(tags=["flows"])


@router.get("/v1/flows")
async def list_flows(request: CurrentRequest) -> Json:
    """List the flows, with their inputs. `problems` has the diagnostics of broken edits."""
    caller = request.caller
    problems = [
        {"flow": name, **each}
        for name, file, error in request.service.flows.problems()
        if (caller.may_use(name) if name else caller.flows is None)
        for each in _diagnostics(request, file, error)
    ]
    return Json({"flows": [*map(_described, request.flows.values())], "problems": problems})


@router.get("/v1/caller")
async def describe_caller(request: CurrentRequest) -> Json:
    """Say for whom the request's token may act, and what it may do."""
    caller, policy = request.caller, request.service.approvals
    return Json(
        {
            "user": caller.only_user,
            "tenant": caller.tenant,
            "has_memory": caller.flows is None,
            "approves": sorted(caller.approves) if policy.waits else [],
            "approves_own": policy.waits and policy.allows_own,
        }
    )


def _described(flow: "ctxflow.Flow") -> dict[str, Any]:
    keys = ("type", "required", "description", "choices", "remember")
    inputs = {
        name: {key: getattr(spec, key) for key in keys}
        | {"default": None if spec.type == "file" else spec.default}
        for name, spec in flow.inputs.items()
    }
    own = ("name", "description", "conversation_input", "conversation_output", "attached_inputs")
    return {key: getattr(flow, key) for key in own} | {"inputs": inputs}


def _diagnostics(request: ApiRequest, file: Path, error: Exception) -> list[dict[str, Any]]:
    """Describe an error. Only a token with no limit sees source lines, which may hold anything."""
    found = getattr(error, "diagnostics", None)
    return [
        {
            "file": Path(each.file).name,
            "line": each.line,
            "column": each.column,
            "severity": each.severity,
            "message": redacted(each.message),
            "fix": redacted(each.fix),
            "source": "" if request.caller.is_limited else each.source_line,
        }
        for each in found or [ctxflow.Diagnostic(str(file), 1, 1, "error", str(error), "", "")]
    ]
