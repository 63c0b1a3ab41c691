"""Starts the runs of `Flow`, `Batch` and test cases."""

from collections.abc import Mapping

from ctxflow.api.setup.compiled import CompiledFlow
from ctxflow.api.setup.observers import attach_observers
from ctxflow.api.setup.options import RunSetup, set_up
from ctxflow.events.result import Result
from ctxflow.runtime.config import RunConfig
from ctxflow.runtime.dispatcher import NodeOverride
from ctxflow.runtime.run import Run


async def execute(compiled: CompiledFlow, config: RunConfig) -> Result:
    """Run a flow to its end."""
    return await run_prepared(compiled, await prepare(compiled, config))


async def prepare(compiled: CompiledFlow, config: RunConfig) -> RunSetup:
    """Set a run up, and open its record. No node starts until `run_prepared` is awaited."""
    try:
        setup = await set_up(compiled, config)
        await attach_observers(setup.frame, compiled)
    except BaseException:
        _remove_restored(config)
        raise
    setup.frame.run.receive_relay()
    return setup


async def run_prepared(
    compiled: CompiledFlow, setup: RunSetup, overrides: Mapping[str, NodeOverride] | None = None
) -> Result:
    """Run the nodes, save the turn, and start preparing the next turn in the background."""
    frame, turn, warnings = setup
    save = turn.save if turn and turn.writes else None
    try:
        return await Run(frame, overrides=overrides, save=save, warnings=warnings).execute()
    finally:  # A run that is cancelled while it saves has still stored its turn.
        _remove_restored(frame.run.config)
        if turn and frame.run.config.prepare:
            for dag in turn.with_jobs:
                compiled.workers[dag].start(frame.run.user)


def _remove_restored(config: RunConfig) -> None:
    if config.resumption and config.resumption.original_paths and not config.is_offline:
        from ctxflow.runtime.kept_inputs import remove_restored

        remove_restored(config.resumption.original_paths)
