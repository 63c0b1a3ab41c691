"""Slots in a dry run. It shows every step, so a slot that cannot be filled leaves a placeholder."""

from ctxflow.errors import CtxflowError
from ctxflow.language.spec import SlotSpec
from ctxflow.runtime.nodes.slot import start_slot
from ctxflow.runtime.plugin_calls.run_context import NeedsModel
from ctxflow.runtime.run_state import RunState
from ctxflow.runtime.views import done
from ctxflow.scheduler.plan import Outcome
from ctxflow.scheduler.scheduler import Job
from ctxflow.templates.environment import Placeholder


def rehearse_slot(run: RunState, slot: SlotSpec) -> Outcome | Job:
    def excuse(error: CtxflowError) -> Outcome:
        if isinstance(error, NeedsModel):
            return done(Placeholder(f"<{slot.label}, which needs a model>"))
        if run.dag.is_patient(slot.id):
            raise error
        return done(Placeholder(f"<{slot.label}, which failed>"), error=run.describe(error))

    async def attempt(job: Job) -> Outcome:
        try:
            return await job()
        except CtxflowError as error:
            return excuse(error)

    try:
        begun = start_slot(run, slot)
    except CtxflowError as error:
        return excuse(error)
    return begun if isinstance(begun, Outcome) else lambda: attempt(begun)
