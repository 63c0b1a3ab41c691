"""The models that a flow's steps may call."""

from collections.abc import Iterator
from contextlib import suppress

from ctxflow.data.masking import Masker
from ctxflow.errors import CtxflowError
from ctxflow.graph.dag import Dag
from ctxflow.language.spec import BlockSpec, ForEachSpec, StepSpec
from ctxflow.models.local.folders import ready_folder
from ctxflow.models.resolver import LOCAL_PREFIX, Model, ModelResolver
from ctxflow.runtime.effects import Effects
from ctxflow.runtime.event_stream import EventStream


def step_models(dag: Dag, resolver: ModelResolver) -> Iterator[tuple[Model, bool]]:
    """Each with whether it is sure to be called."""
    for step in dag.flow.steps.values():
        is_certain = not (step.when or step.needs or step.cache or isinstance(step, ForEachSpec))
        if isinstance(step, StepSpec):
            # Whether there are tools and what the settings are can decide the transport.
            parameters = {**step.parameters, **({"tools": ()} if step.tools else {})}
            yield resolver.chain(step.model.text, parameters)[0], is_certain
        elif isinstance(step, BlockSpec):
            for model, sure in step_models(dag.inner[step.id], resolver.within(step.body.models)):
                yield model, sure and is_certain


async def load_models(dag: Dag, resolver: ModelResolver, effects: Effects) -> None:
    """Not one that needs a download, whose progress the first question should show."""
    reporter = EventStream(None, Masker(()))
    with suppress(CtxflowError):  # The step will meet the same error, and report it.
        for model, _ in step_models(dag, resolver):
            if not model.name.startswith(LOCAL_PREFIX) or ready_folder(model.name):
                await effects.prepare(model, reporter)
