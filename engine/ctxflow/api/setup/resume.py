"""Going back to a recorded run, to resume or replay it."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from ctxflow import events
from ctxflow.api.setup.options import Compiled, Launch, Picked
from ctxflow.concurrency.threads import engine_threads
from ctxflow.data.masking import MASK
from ctxflow.data.values import texts_in
from ctxflow.errors import InputError
from ctxflow.journal import reader
from ctxflow.journal.entries import Heading
from ctxflow.journal.past import Past
from ctxflow.journal.reader import Recording
from ctxflow.journal.replaying import Replayed
from ctxflow.journal.resuming import Resumed
from ctxflow.language.spec import label_of
from ctxflow.runtime.inputs import PastPath, given_inputs
from ctxflow.store.database import run_records
from ctxflow.templates.printing import to_json

CUT_OFF = ("repeat", "skip")


async def fetch(run_id: str) -> Recording:
    return await engine_threads.run(partial(reader.load, run_records(), run_id))


def resumed(
    compiled: Compiled,
    launch: Launch,
    earlier: Recording,
    cut_off: str | None,
    *,
    takes_over: bool = False,
) -> Launch:
    row, heading = earlier.row, earlier.last.heading
    if cut_off not in (None, *CUT_OFF):
        raise InputError(f"`cut_off` cannot be `{cut_off}`; choose repeat or skip")
    if row.replay_of:
        raise InputError(f"run {row.id} is a replay; resume {heading.origin}, or replay it again")
    if earlier.status == "running" and not takes_over:
        raise InputError(f"run {row.id} is still running; wait for it, or end its process")
    past = Resumed(earlier, skips_cut_off=cut_off == "skip")
    if past.cut_off and not cut_off:
        calls = "".join(f"\n  {call_text(each)}" for each in past.cut_off.values())
        raise InputError(
            f"a tool was cut off midway, and may or may not have taken effect:{calls}\n"
            f"  fix: `ctxflow resume {row.id[:12]} --cut-off repeat` calls it again, and "
            "`--cut-off skip` goes on without it"
        )
    given = given_inputs(launch.inputs, compiled.dag.flow)
    _check_whole(earlier, given)
    picked = _with_picks(compiled, heading, launch.model)
    resolver = compiled.resolver(picked)
    if not resolver.preferred:
        resolver = compiled.resolver(picked, heading.usual_model)
    is_same = heading.hash == compiled.hash and {**heading.given, **given} == heading.given
    is_over = is_same and earlier.status == "done"
    return replace(
        _as_before(compiled, launch, earlier, past, ["this run was done already"] * is_over),
        record=launch.record and not is_over,
        inputs=_declared(compiled, heading.given) | given,
        run_id=row.id,
        resolver=resolver,
    )


def replayed(compiled: Compiled, launch: Launch, earlier: Recording) -> Launch:
    if launch.inputs:
        raise InputError("a replay has the inputs of the recorded run; give none")
    heading, started = earlier.last.heading, next(earlier.last.every(events.RunStarted))
    resolver = compiled.resolver(_with_picks(compiled, heading, launch.model), heading.usual_model)
    resolver.sizing = compiled.resolver(_with_picks(compiled, heading, None), heading.usual_model)
    past = Replayed(earlier.last, asks_models=bool(launch.model))
    return replace(
        _as_before(compiled, launch, earlier, past, []),
        inputs=_declared(compiled, started.inputs),
        resolver=resolver,
        needs_secrets=False,
    )


def call_text(call: events.ToolCalled) -> str:
    return f"{label_of(call.node)}: {call.tool} {to_json(call.arguments)[:300]}"


def _as_before(
    compiled: Compiled, launch: Launch, earlier: Recording, past: Past, warnings: list[str]
) -> Launch:
    row, heading = earlier.row, earlier.last.heading
    if launch.dry_run:
        raise InputError("a run that is resumed or replayed cannot be a dry run")
    names = {"user": row.owner, "session": row.session, "client": heading.client}
    for kind, name in names.items():
        if getattr(launch, kind) not in (None, name):
            raise InputError(f"run {row.id} has another {kind}; leave the {kind} out")
    warnings += ["the flow has changed since the run was recorded"] * (
        heading.hash != compiled.hash
    )
    warnings += [
        f"the record has {MASK} in place of what looked like a credential"
    ] * past.is_masked
    return replace(
        launch,
        user=row.owner,
        session=row.session,
        client=heading.client,
        earlier=earlier,
        origin=heading.origin,
        now=datetime.fromisoformat(heading.now),
        warnings=warnings,
        past=past,
    )


def _with_picks(compiled: Compiled, heading: Heading, model: Picked) -> dict[str, str]:
    known = {*compiled.aliases, "default"}
    before = {alias: name for alias, name in heading.picked.items() if alias in known}
    return before | compiled.resolver(model).picked


def _declared(compiled: Compiled, inputs: Mapping[str, Any]) -> dict[str, Any]:
    declared = compiled.dag.flow.inputs
    return {
        name: PastPath(value) if declared[name].type == "file" else value
        for name, value in inputs.items()
        if name in declared and value is not None
    }


def _check_whole(earlier: Recording, given: Mapping[str, Any]) -> None:
    first = earlier.last.entries[0]
    for name, value in earlier.last.heading.given.items() if first.is_masked else ():
        if name not in given and any(MASK in text for text in texts_in(value)):
            raise InputError(
                f"input `{name}` held a credential, which is never recorded; give it again "
                f"(on the command line: -i {name}=VALUE)"
            )
