"""Checks a run's options and inputs, and builds its top-level frame."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from ctxflow.api.setup.compiled import CompiledFlow
from ctxflow.api.setup.relaying import as_tool_round, session_to_infer
from ctxflow.concurrency.threads import engine_threads
from ctxflow.data.masking import MASK
from ctxflow.errors import FlowError, InputError
from ctxflow.errors.diagnostics import Findings
from ctxflow.graph.dag import Dag
from ctxflow.library.catalog import TemplateCatalog
from ctxflow.library.langfuse import fetch_into
from ctxflow.runtime.config import RunConfig
from ctxflow.runtime.frame import Frame
from ctxflow.runtime.inputs import check_inputs, given_inputs, read_secrets
from ctxflow.runtime.run_state import RunState
from ctxflow.store.database import shared_server
from ctxflow.store.types import Turn
from ctxflow.tools.approvals import check_grants
from ctxflow.validation.templates import Projects, checked_catalogs, template_uses

if TYPE_CHECKING:
    from ctxflow.conversation.turn import TurnInProgress


class RunSetup(NamedTuple):
    frame: Frame
    turn: "TurnInProgress | None"
    """The run's turn, or None if the run does not use the store."""
    warnings: list[str]


async def set_up(compiled: CompiledFlow, config: RunConfig) -> RunSetup:
    """Make a run ready to start. Bad options raise InputError before anything is spent."""
    reader = compiled.reader(config.user, config.session, config.client)
    config, previous = await as_tool_round(compiled, config)
    dag, resumption = compiled.dag, config.resumption
    if inspect.iscoroutinefunction(config.on_event):
        raise InputError("`on_event` must be a plain function; it can put events on a queue")
    given = given_inputs(config.inputs, dag.flow)
    secrets = read_secrets(dag.secrets, require=config.has_side_effects)
    if config.is_offline:
        secrets = dict.fromkeys(dag.secrets, MASK) | secrets
    resolver = (resumption and resumption.resolver) or compiled.resolver(config.model)
    grants = check_grants(config.allow)
    catalogs, warnings = await _load_catalogs(dag) if compiled.uses_library else ({}, [])

    turn = None
    guess = replace(reader, session=previous.row.session) if previous else reader
    infer = session_to_infer(compiled, config, guess, resolver)
    # A shared store may not answer, so it is opened on a thread even if only the cache needs it.
    uses_store = config.session or infer or compiled.always_uses_store or shared_server()
    if uses_store and not config.is_offline:
        from ctxflow.conversation.turn import begin_turn

        saves = config.save and config.has_side_effects
        remembered = resumption.remembered if resumption else {}
        turn = await begin_turn(dag, reader, given, saves=saves, infer=infer, remembered=remembered)
        if infer:
            config = replace(config, session=turn.snapshot.reader.session, history=None)
        if resumption and resumption.recording:
            turn.resume_from(resumption.recording)

    inputs = turn.inputs if turn else check_inputs(dag.flow, given)
    if config.batch:
        config.batch.inputs.add(inputs)
    # The history is checked on a thread, since a long one would block the event loop.
    history = await engine_threads.run(partial(_given_history, config)) if config.history else []
    run = RunState(
        *(config, resolver, secrets),
        grants=grants,
        snapshot=turn.snapshot if turn else None,
        catalogs=catalogs,
        hooks=compiled.hooks if config.has_side_effects and not config.skips_observers else (),
        history=history,
        retention=dag.flow.conversation.retention if dag.flow.conversation else None,
    )
    run.stream.crosses = bool(previous and previous.row.crosses)
    warnings = [*resumption.warnings, *warnings] if resumption else warnings
    return RunSetup(Frame(run, dag, inputs, resolver), turn, warnings)


async def _load_catalogs(dag: Dag) -> tuple[dict[Projects, TemplateCatalog], list[str]]:
    """Load the template catalogs; return them with any warnings.

    Raises FlowError if a template has been broken since the flow was loaded.
    """
    findings = Findings()
    warnings: list[str] = []
    catalogs = checked_catalogs(dag, findings)
    if findings.has_errors:
        raise FlowError(findings.sorted())
    for projects, uses in template_uses(dag).items():
        catalog, ids = catalogs[projects], [use.id.text for use in uses]
        if any(each.remote for each in catalog.needed(ids)):
            warnings += await engine_threads.run(partial(list, fetch_into(catalog, ids)))
    return catalogs, warnings


def _given_history(config: RunConfig) -> list[Turn]:
    from ctxflow.memory.import_format import read_lines

    if config.session is not None:
        raise InputError("a run with a session has that session's history; give no `history`")
    now = datetime.now().astimezone().isoformat()
    lines = (
        {**each, "kind": "turn", "id": str(number), "at": now}
        if isinstance(each, Mapping)
        else each
        for number, each in enumerate(config.history or ())
    )
    found = (turn for _, turn in read_lines(lines, "-"))
    return [turn for turn in found if isinstance(turn, Turn) and turn.role != "system"]
