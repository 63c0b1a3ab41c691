"""Loads models and opens their connections before the steps that need them start."""

from collections.abc import Iterator
from contextlib import suppress

from ctxflow.data.masking import Masker
from ctxflow.errors import CtxflowError
from ctxflow.graph.dag import Dag
from ctxflow.language.spec import BlockSpec, ForEachSpec, StepSpec
from ctxflow.models.backend import Reporter
from ctxflow.models.registry import backend_for
from ctxflow.models.resolver import Model, ModelResolver
from ctxflow.runtime.event_stream import EventStream
from ctxflow.runtime.frame import Frame


def models_to_warm_up(frame: Frame) -> list[Model]:
    """List the models that the run is sure to call, which are worth loading while slots fill."""
    # Every step's model is resolved, so that a bad configuration fails before any spending.
    models = _step_models(frame.dag, frame.resolver)
    found = {(m.name, m.api_base, "tools" in m.parameters): m for m, sure in models if sure}
    return [] if frame.run.config.dry_run or frame.run.past else list(found.values())


async def warm_up(model: Model, reporter: Reporter) -> None:
    with suppress(Exception):  # The step will meet the same error, and report it.
        await backend_for(model.name).prepare(model, reporter)


async def load_models(dag: Dag, resolver: ModelResolver) -> None:
    """Load a flow's models outside any run.

    One that needs a download is left for the first question, which can show the progress.
    """
    reporter = EventStream(None, Masker(()))
    with suppress(CtxflowError):  # The step will meet the same error, and report it.
        for model, _ in _step_models(dag, resolver):
            backend = backend_for(model.name)
            if not backend.needs_download(model):
                await backend.prepare(model, reporter)


def _step_models(dag: Dag, resolver: ModelResolver) -> Iterator[tuple[Model, bool]]:
    """Yield each step's model, and whether the run is sure to call it."""
    for step in dag.flow.steps.values():
        is_certain = not (step.when or step.needs or step.cache or isinstance(step, ForEachSpec))
        if isinstance(step, StepSpec):
            # The settings, and whether there are tools, can decide the transport.
            parameters = {**step.parameters, **({"tools": ()} if step.tools else {})}
            yield resolver.chain(step.model.text, parameters)[0], is_certain
        elif isinstance(step, BlockSpec):
            for model, sure in _step_models(dag.inner[step.id], resolver.within(step.body.models)):
                yield model, sure and is_certain
