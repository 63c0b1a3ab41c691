"""Runs an `ask` step, which puts a question to a person."""

from ctxflow.errors import CtxflowError
from ctxflow.language.spec import AskStepSpec
from ctxflow.replies.step_value import step_value
from ctxflow.runtime.frame import Frame
from ctxflow.runtime.reporting import mask_secrets, read_sources
from ctxflow.runtime.views import done
from ctxflow.scheduler.plan import Outcome
from ctxflow.templates.environment import Placeholder
from ctxflow.templates.printing import printed


async def ask(frame: Frame, step: AskStepSpec) -> Outcome:
    view = read_sources(frame, step)
    if frame.run.config.dry_run:
        return done(Placeholder(f"<the answer to {step.label}>"))
    text = "".join(each.text for each in step.question.render(view.scope)).strip()
    if not (text := mask_secrets(frame, step, text)):
        raise CtxflowError("the question came out empty; check its template, or add a `when`")
    answer = await frame.run.questions.answer(frame.stream.path_of(step.id), text, step)
    return done(step_value(printed(answer), data=answer, question=text))
