"""A `tool:` step."""

import asyncio

from ctxflow.data.durations import format_duration
from ctxflow.data.values import freeze
from ctxflow.errors import ToolError
from ctxflow.language.spec import ToolStepSpec
from ctxflow.replies.step_value import step_value
from ctxflow.runtime.plugin_calls.tool_call import ToolCall
from ctxflow.runtime.plugin_calls.toolset import open_toolbox
from ctxflow.runtime.run_state import RunState
from ctxflow.runtime.views import done
from ctxflow.scheduler.plan import Outcome
from ctxflow.templates.environment import Placeholder
from ctxflow.templates.printing import printed
from ctxflow.templates.template import evaluate_all


async def call_tool(run: RunState, step: ToolStepSpec) -> Outcome:
    view = run.view(step)
    run.commit(step, view)
    if run.request.dry_run:
        return done(Placeholder(f"<the result of {step.label}>"))
    arguments = freeze(evaluate_all(step.call.arguments, view.scope))
    failures = 0
    while True:
        call = ToolCall(run, step, f"call_{failures + 1}", step.call.name.text, arguments)
        if (finished := call.from_past()) is None:
            (offer,) = await open_toolbox(run, step, [step.call])
            finished = await call.perform(offer, {})
        if finished.error is None:
            return done(step_value(printed(finished.result), result=finished.result))
        failures += 1
        if failures > step.retry.times or not call.may_retry:
            raise ToolError(finished.error)
        pause = step.retry.pause(failures)
        again = f"trying again in {format_duration(pause)}"
        run.stream.notice(f"{step.label}: {finished.error}; {again}")
        await asyncio.sleep(pause)
