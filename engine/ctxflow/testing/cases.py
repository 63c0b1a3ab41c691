"""Runs the test cases that are kept beside a flow."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from ctxflow.api.execution import execute
from ctxflow.api.setup.compiled import CompiledFlow
from ctxflow.concurrency.portal import run_blocking
from ctxflow.errors import InputError
from ctxflow.errors.diagnostics import suggest
from ctxflow.journal.shape import generic_path
from ctxflow.language.data_files import read_data
from ctxflow.language.input_types import resolve_path
from ctxflow.runtime.config import ModelChoice, Resumption, RunConfig
from ctxflow.runtime.inputs import PastPath
from ctxflow.testing.expectations import failures
from ctxflow.testing.script import ScriptedPast, names_of

SUFFIX = ".test.yaml"
_USER = "test"


@dataclass(frozen=True)
class CaseResult:
    name: str
    failures: tuple[str, ...]
    """The expectations that were not met. It is empty if the case passed."""
    seconds: float


def cases_file(flow: Path) -> Path:
    return flow.with_name(flow.stem + SUFFIX)


def run_cases(
    flow: str | os.PathLike[str],
    *,
    only: str = "",
    model: ModelChoice = None,
    allow: str | Iterable[str] = (),
    workspace: str | os.PathLike[str] | None = None,
) -> Iterator[CaseResult]:
    """Run each of the flow's cases whose name contains `only`, and yield its result.

    Given a `model`, any step that has no scripted reply calls it. An invalid flow or file of cases
    raises before any case runs.
    """
    file = cases_file(Path(flow))
    if Path(flow).is_file() and not file.is_file():
        raise InputError(f"{flow} has no cases; write them in {file}, or use `ctxflow runs save`")
    compiled = CompiledFlow(flow, workspace)
    cases = read_data(file, "cases").get("cases", {})
    for name, case in cases.items():
        _check_names(compiled, case, f"{file}: case `{name}`")
    chosen = {name: case for name, case in cases.items() if only in name}
    return (_run(compiled, name, case, model, allow) for name, case in chosen.items())


def _run(
    compiled: CompiledFlow,
    name: str,
    case: Mapping[str, Any],
    model: ModelChoice,
    allow: str | Iterable[str],
) -> CaseResult:
    began = time.monotonic()
    script = ScriptedPast(case, asks_models=bool(model or case.get("real")))
    try:
        now = _moment(case["now"]) if "now" in case else None
        config = RunConfig(
            inputs=_inputs(compiled, case.get("inputs", {})),
            model=compiled.resolver(case.get("model")).overrides
            | compiled.resolver(model).overrides,
            user=case.get("user", _USER),
            session=case.get("session"),
            allow=allow,
            record=False,
            resumption=Resumption(past=script, origin=case.get("run_id"), now=now),
        )
        report = run_blocking(execute(compiled, config)).to_dict()
    except InputError as error:
        reason = str(error).split(" (on the command line")[0]
        report = {"status": "failed", "error": reason, "output": None, "steps": {}}
    found = list(failures(case.get("expect", {}), report)) or list(script.unused())
    return CaseResult(name, tuple(found), time.monotonic() - began)


def _inputs(compiled: CompiledFlow, given: Mapping[str, Any]) -> dict[str, Any]:
    flow = compiled.dag.flow
    files = {name for name, each in flow.inputs.items() if each.type == "file"}
    return {
        name: PastPath(resolve_path(value, flow.folder))
        if name in files and isinstance(value, str)
        else value
        for name, value in given.items()
    }


def _moment(written: str) -> datetime:
    try:
        moment = datetime.fromisoformat(written)
        return moment if moment.tzinfo else moment.astimezone()
    except (ValueError, OverflowError):
        raise InputError(f"`now` cannot be {written}; write it as 2026-03-01T09:00+08:00") from None


def _check_names(compiled: CompiledFlow, case: Mapping[str, Any], where: str) -> None:
    """Check the nodes that a case names.

    A typo would silently leave the real producer or timing.
    """
    shape = compiled.shape

    def check(names: Iterable[str], what: str, paths: Iterable[str]) -> None:
        known = {name for path in paths for name in names_of(path)}
        for name in names:
            if generic_path(name) not in known:
                fix = suggest(name, known, "remove it")
                raise InputError(f"{where} names `{name}`, which is no {what} of the flow; {fix}")

    filled = [path for path, each in shape.items() if each["kind"] == "slot"]
    slots = case.get("slots", {})
    timing = {
        n for n, each in slots.items() if isinstance(each, dict) and each.keys() == {"late_for"}
    }
    check(
        slots.keys() - timing,
        "slot with a producer",
        (p for p in filled if shape[p]["detail"] != "value"),
    )
    check(timing, "slot", filled)
    check(case.get("answers", ()), "`ask` step", (p for p in shape if shape[p]["kind"] == "ask"))
    check([*case.get("replies", ()), *case.get("late_steps", ())], "step or slot", shape)
    lists = [each.get("late_for", ()) for each in slots.values() if isinstance(each, dict)]
    lists += case.get("late_steps", {}).values()
    check((name for each in lists for name in each), "step or slot", shape)
