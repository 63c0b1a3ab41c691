"""The models that a flow's steps may call."""

from collections.abc import Iterator

from ctxflow.graph.dag import Dag
from ctxflow.language.spec import BlockSpec, ForEachSpec, StepSpec
from ctxflow.models.choice import Chooser, Model


def step_models(dag: Dag, chooser: Chooser) -> Iterator[tuple[Model, bool]]:
    """Each with whether it is sure to be called."""
    for step in dag.flow.steps.values():
        is_certain = not (step.when or step.needs or step.cache or isinstance(step, ForEachSpec))
        if isinstance(step, StepSpec):
            yield chooser.chain(step.model.text, {})[0], is_certain
        elif isinstance(step, BlockSpec):
            for model, sure in step_models(dag.inner[step.id], chooser.within(step.body.models)):
                yield model, sure and is_certain
