"""Configures a run that resumes or replays a recorded one."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from ctxflow import events
from ctxflow.api.setup.compiled import CompiledFlow
from ctxflow.concurrency.threads import engine_threads
from ctxflow.data.masking import MASK
from ctxflow.data.relay import Relay
from ctxflow.data.values import texts_in
from ctxflow.errors import InputError
from ctxflow.journal import reader
from ctxflow.journal.entries import AttemptStarted, RelayReceived
from ctxflow.journal.past import Past
from ctxflow.journal.reader import Recording
from ctxflow.journal.replaying import ReplayedPast
from ctxflow.journal.resuming import ResumedPast
from ctxflow.journal.waiting import checked_answers
from ctxflow.language.spec import label_of
from ctxflow.models.resolver import ModelResolver
from ctxflow.runtime.config import ModelChoice, Resumption, RunConfig
from ctxflow.runtime.inputs import PastPath, given_inputs
from ctxflow.runtime.kept_inputs import kept_history, kept_uploads, restore_upload
from ctxflow.store.database import run_records
from ctxflow.templates.printing import to_json

CUT_OFF = ("repeat", "skip")


async def load_recording(run_id: str) -> Recording:
    return await engine_threads.run(partial(reader.load, run_records(), run_id))


def resume_config(
    compiled: CompiledFlow,
    config: RunConfig,
    recording: Recording,
    cut_off: str | None,
    *,
    takes_over: bool = False,
    answers: Mapping[str, Any] | None = None,
    by: str | None = None,
) -> RunConfig:
    """Configure another attempt at a recorded run. With `takes_over`, it may still be running.

    `answers` are for its open questions, and `by` names the person who gives them. With
    `answers`, even empty ones, only a run that is waiting is continued.
    """
    row, start = recording.row, recording.last.start
    if cut_off not in (None, *CUT_OFF):
        raise InputError(f"`cut_off` cannot be `{cut_off}`; choose repeat or skip")
    if row.replay_of:
        raise InputError(f"run {row.id} is a replay; resume {start.origin}, or replay it again")
    checked = None if answers is None else checked_answers(recording, answers, by)
    if recording.status == "running" and not takes_over:
        raise InputError(f"run {row.id} is still running; wait for it, or end its process")
    given = given_inputs(config.inputs, compiled.dag.flow)
    is_same = start.hash == compiled.hash and {**start.given, **given} == start.given
    past = ResumedPast(
        recording, skips_cut_off=cut_off == "skip", is_unchanged=is_same, answers=checked or ()
    )
    if past.cut_off and not cut_off:
        calls = "".join(f"\n  {_describe_call(each)}" for each in past.cut_off.values())
        raise InputError(
            f"a tool was cut off midway, and may or may not have taken effect:{calls}\n"
            f"  fix: `ctxflow resume {row.id[:12]} --cut-off repeat` calls it again, and "
            "`--cut-off skip` goes on without it"
        )
    if masked := _masked_input(recording, given):
        if answers is None:  # Whoever answers a question may not know the inputs.
            raise InputError(
                f"input `{masked}` held a credential, which is never recorded; give it again "
                f"(on the command line: -i {masked}=VALUE)"
            )
        past.is_masked = True
    choices = _model_choices(compiled, start, config.model)
    resolver = compiled.resolver(choices)
    if not resolver.preferred:
        resolver = compiled.resolver(choices, start.default_model)
    is_over = is_same and recording.status == "done"
    warnings = ["this run was done already"] if is_over else []
    has_acted = any(any(each.events_of(events.ToolCalled)) for each in recording.attempts)
    if answers and has_acted and start.workspace != str(compiled.dag.flow.workspace):
        warnings.append("the run goes on in another workspace than that of its earlier tool calls")
    config = _as_recorded(compiled, config, recording, past, resolver, warnings)
    assert config.resumption is not None
    config = replace(
        config,
        resumption=replace(config.resumption, answers=checked),
        record=config.record and not is_over,
        approvals_wait=config.approvals_wait or start.approvals_wait,
        run_id=row.id,
    )
    return _with_recorded_inputs(compiled, config, recording, given)


def _with_recorded_inputs(
    compiled: CompiledFlow, config: RunConfig, recording: Recording, given: Mapping[str, Any]
) -> RunConfig:
    """Add the inputs that are not `given` again, and the history that came with the request.

    A run that has waited also keeps what its session remembered then.
    """
    kept = {name: each for name, each in kept_uploads(recording).items() if name not in given}
    restored = {name: restore_upload(recording, each) for name, each in kept.items()}
    waited, recorded = recording.last_waiting, recording.last.start.given
    before = waited.inputs if waited else {}
    values = _declared(compiled, {**before, **recorded, **restored})
    assert config.resumption is not None
    resumption = replace(
        config.resumption,
        original_paths={path: kept[name].path for name, path in restored.items()},
        remembered={
            name: values.get(name)
            for name, spec in compiled.dag.flow.inputs.items()
            if spec.remember and name in before and name not in recorded
        },
    )
    return replace(
        config,
        resumption=resumption,
        inputs={**{name: values[name] for name in recorded if name in values}, **given},
        history=config.history or (None if recording.row.session else kept_history(recording)),
    )


def replay_config(compiled: CompiledFlow, config: RunConfig, recording: Recording) -> RunConfig:
    """Configure a new run that takes its slots, replies and tool results from a recorded one."""
    if config.inputs:
        raise InputError("a replay has the inputs of the recorded run; give none")
    start = recording.last.start
    default_model = start.default_model
    resolver = compiled.resolver(_model_choices(compiled, start, config.model), default_model)
    resolver.sizing = compiled.resolver(_model_choices(compiled, start, None), default_model)
    past = ReplayedPast(recording.last, asks_models=bool(config.model))
    return replace(
        _as_recorded(compiled, config, recording, past, resolver, []),
        inputs=_declared(compiled, recording.last.inputs),
    )


def varied(recording: Recording, past: Past) -> Resumption:
    """Start a new run that draws on a recorded one, and whose templates see its id and time."""
    start = recording.last.start
    return Resumption(past=past, origin=start.origin, now=datetime.fromisoformat(start.now))


def _describe_call(call: events.ToolCalled) -> str:
    return f"{label_of(call.node)}: {call.tool} {to_json(call.arguments)[:300]}"


def _as_recorded(
    compiled: CompiledFlow,
    config: RunConfig,
    recording: Recording,
    past: Past,
    resolver: ModelResolver,
    warnings: list[str],
) -> RunConfig:
    """Give the config the recorded run's user, session, client, id and time."""
    row, start = recording.row, recording.last.start
    if config.dry_run:
        raise InputError("a run that is resumed or replayed cannot be a dry run")
    names = {"user": row.owner, "session": row.session, "client": start.client}
    names |= {"timezone": start.timezone}
    for kind, name in names.items():
        if getattr(config, kind) not in (None, name):
            raise InputError(f"run {row.id} has another {kind}; leave the {kind} out")
    if start.hash != compiled.hash:
        warnings.append("the flow has changed since the run was recorded")
    if past.is_masked:
        warnings.append(f"the record has {MASK} in place of what looked like a credential")
    relayed = next(recording.last.events_of(RelayReceived), None)
    resumption = Resumption(
        past=past,
        recording=recording,
        origin=start.origin,
        now=datetime.fromisoformat(start.now),
        resolver=resolver,
        warnings=warnings,
        original_paths={
            recording.last.inputs[name]: each.path
            for name, each in kept_uploads(recording).items()
            if recording.last.inputs.get(name)
        },
    )
    return replace(
        config,
        user=row.owner,
        session=row.session,
        client=start.client,
        timezone=start.timezone,
        resumption=resumption,
        relay=Relay(relayed.messages, relayed.parameters) if relayed else config.relay,
    )


def _model_choices(
    compiled: CompiledFlow, start: AttemptStarted, model: ModelChoice
) -> dict[str, str]:
    known = {*compiled.aliases, "default"}
    before = {alias: name for alias, name in start.overrides.items() if alias in known}
    return before | compiled.resolver(model).overrides


def _declared(compiled: CompiledFlow, inputs: Mapping[str, Any]) -> dict[str, Any]:
    declared = compiled.dag.flow.inputs
    return {
        name: PastPath(value) if declared[name].type == "file" else value
        for name, value in inputs.items()
        if name in declared and value is not None
    }


def _masked_input(recording: Recording, given: Mapping[str, Any]) -> str | None:
    """Return an input that is not given again, and whose recorded value has a credential masked."""
    recorded = recording.last.start.given if _has_masked_start(recording) else {}
    for name, value in recorded.items():
        if name not in given and any(MASK in text for text in texts_in(value)):
            return name
    return None


def _has_masked_start(recording: Recording) -> bool:
    """Return whether an input was masked, in the last attempt or in one that it has continued."""
    attempts = recording.attempts if recording.last_waiting else [recording.last]
    return any(each.entries[0].is_masked for each in attempts)
