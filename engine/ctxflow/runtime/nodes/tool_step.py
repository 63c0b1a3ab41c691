"""Runs a `tool:` step, which calls one tool with no model."""

from ctxflow.data.values import freeze
from ctxflow.errors import ToolError
from ctxflow.language.spec import ToolStepSpec
from ctxflow.replies.step_value import step_value
from ctxflow.runtime.frame import Frame
from ctxflow.runtime.nodes.retry import back_off, failed_tries
from ctxflow.runtime.plugin_calls.tool_call import ToolInvocation
from ctxflow.runtime.plugin_calls.toolset import open_toolset
from ctxflow.runtime.reporting import read_sources
from ctxflow.runtime.views import done
from ctxflow.scheduler.plan import Outcome
from ctxflow.templates.environment import Placeholder
from ctxflow.templates.printing import printed
from ctxflow.templates.template import evaluate_all


async def call_tool(frame: Frame, step: ToolStepSpec) -> Outcome:
    view = read_sources(frame, step)
    if frame.run.config.dry_run:
        return done(Placeholder(f"<the result of {step.label}>"))
    arguments = freeze(evaluate_all(step.call.arguments, view.scope))
    failures = failed_tries(frame, step)
    while True:
        call = ToolInvocation(frame, step, f"call_{failures + 1}", step.call.name.text, arguments)
        if (finished := call.from_past()) is None:
            (offer,) = await open_toolset(frame, step, [step.call])
            finished = await call.perform(offer, {})
        if finished.error is None:
            return done(step_value(printed(finished.result), result=finished.result))
        failures += 1
        if failures > step.retry.times or not call.may_retry:
            raise ToolError(finished.error)
        await back_off(frame, step, failures, finished.error)
