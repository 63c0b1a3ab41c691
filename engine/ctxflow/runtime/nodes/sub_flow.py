"""A step that calls another flow."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ctxflow.errors import CtxflowError
from ctxflow.graph.dag import CALLED
from ctxflow.language.spec import CallSpec
from ctxflow.replies.step_value import step_value
from ctxflow.runtime.run_state import RunState
from ctxflow.runtime.views import View, done
from ctxflow.scheduler.plan import Outcome, State
from ctxflow.templates.environment import Placeholder
from ctxflow.templates.printing import printed
from ctxflow.templates.template import evaluate_all, sources_in

if TYPE_CHECKING:
    from ctxflow.runtime.dispatcher import Frame


class SubFlow:
    """It starts with its caller. Each slot then fills once the inputs that it reads are known,
    and the steps wait for the call."""

    def __init__(self, run: RunState, step: CallSpec, make_frame: type["Frame"]) -> None:
        self._run = run
        self._step = step
        self._make_frame = make_frame
        self._reads = run.dag.reads[step.id].body
        self._open()

    def _open(self) -> None:
        self._inputs: dict[str, Any] = {}
        self._frame = self._make_frame(self._run.calling(self._step, self._inputs))
        self._frame.is_reached = False
        self._frame.begin()
        self.offer_inputs()

    def offer_inputs(self) -> None:
        """Pass on those whose values can no longer change."""
        run, known = self._run, []
        for name in [name for name in self._step.body.inputs if name not in self._inputs]:
            sources = sources_in(self._step.arguments.get(name))
            if all(map(self._is_known, sources)):
                with suppress(CtxflowError):  # The call will meet it again, and report it.
                    self._inputs[name] = self._value(name, run.view(self._step, only=sources))
                    known.append(f"inputs.{name}")
        if known:
            self._frame.scheduler.signal(known)
            self._frame.offer_inputs()

    def _is_known(self, source: str) -> bool:
        if source.startswith("inputs."):  # The caller may be a sub-flow too.
            return source.removeprefix("inputs.") in self._run.request.inputs
        if source not in self._reads:
            return source != "inputs"
        outcome = self._run.owner(source).scheduler.outcomes.get(source)
        return bool(outcome and outcome.state in (State.DONE, State.SKIPPED))

    def _value(self, name: str, view: View) -> Any:
        step, declared = self._step, self._step.body.inputs[name]
        written = step.arguments.get(name)
        if view.lacks(written):
            return Placeholder(f"<`{name}`, which depends on what a dry run lacks>")
        value = evaluate_all(written, view.scope)
        try:
            if value is None and declared.required:
                raise ValueError("has no value; give it one, or make it optional there")
            if declared.type == "string" and type(value) in (int, float):
                value = str(value)
            folder = self._run.flow.folder
            return declared.default if value is None else declared.convert(value, folder)
        except ValueError as error:
            raise CtxflowError(f"input `{name}` of {step.path.text} {error}") from None

    async def call(self) -> Outcome:
        run, step = self._run, self._step
        if self._frame.is_reached:  # This is another try.
            self.close()
            self._open()
        view = run.view(step)
        run.commit(step, view)
        names = step.body.inputs
        self._inputs.update({n: self._value(n, view) for n in names if n not in self._inputs})
        self._frame.is_reached = True
        self._frame.scheduler.signal([CALLED, *(f"inputs.{name}" for name in names)])
        self._frame.offer_inputs()
        output = await self._frame.output()
        self._frame.hand_up()
        if run.request.dry_run:
            return done(Placeholder(f"<the output of {step.label}>"))
        return done(step_value(printed(output), output=output))

    def close(self) -> None:
        self._frame.scheduler.close()
