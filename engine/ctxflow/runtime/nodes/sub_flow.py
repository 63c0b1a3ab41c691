"""Runs a step that calls another flow."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from ctxflow.errors import CtxflowError
from ctxflow.graph.dag import CALLED
from ctxflow.language.spec import SubFlowSpec
from ctxflow.replies.step_value import step_value
from ctxflow.runtime.frame import Frame
from ctxflow.runtime.reporting import read_sources
from ctxflow.runtime.views import View, done
from ctxflow.scheduler.plan import Outcome, State
from ctxflow.templates.environment import Placeholder
from ctxflow.templates.printing import printed
from ctxflow.templates.template import evaluate_all, sources_in


class ChildDispatcher(Protocol):
    """The dispatcher of a sub-flow's frame."""

    def forward_inputs(self) -> None: ...

    async def output(self) -> Any: ...


class SubFlow:
    """A sub-flow, which starts together with the flow that calls it.

    Each of its slots fills as soon as the inputs that it reads are known. Its steps wait for
    `call`.
    """

    def __init__(
        self, frame: Frame, step: SubFlowSpec, start_child: Callable[[Frame], ChildDispatcher]
    ) -> None:
        self._frame = frame
        self._step = step
        self._start_child = start_child
        self._reads = frame.dag.reads[step.id].body
        self._open()

    def _open(self) -> None:
        self._inputs: dict[str, Any] = {}
        self._child = self._frame.for_sub_flow(self._step, self._inputs)
        self._child.is_reached = False
        self._dispatcher = self._start_child(self._child)
        self.forward_inputs()

    def forward_inputs(self) -> None:
        """Pass on the inputs whose values can no longer change."""
        frame, known = self._frame, []
        for name in [name for name in self._step.body.inputs if name not in self._inputs]:
            sources = sources_in(self._step.arguments.get(name))
            if all(map(self._is_known, sources)):
                with suppress(CtxflowError):  # `call` will meet the same error, and report it.
                    self._inputs[name] = self._value(name, frame.view(self._step, only=sources))
                    known.append(f"inputs.{name}")
        if known:
            self._child.scheduler.signal(known)
            self._dispatcher.forward_inputs()

    def _is_known(self, source: str) -> bool:
        if source.startswith("inputs."):  # The caller may be a sub-flow too.
            return source.removeprefix("inputs.") in self._frame.inputs
        if source not in self._reads:
            return source != "inputs"
        outcome = self._frame.outcome(source)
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
            folder = self._frame.flow.folder
            return declared.default if value is None else declared.convert(value, folder)
        except ValueError as error:
            raise CtxflowError(f"input `{name}` of {step.path.text} {error}") from None

    async def call(self) -> Outcome:
        frame, step = self._frame, self._step
        if self._child.is_reached:  # This is a retry.
            self.close()
            self._open()
        view = read_sources(frame, step)
        names = step.body.inputs
        self._inputs.update({n: self._value(n, view) for n in names if n not in self._inputs})
        self._child.is_reached = True
        self._child.scheduler.signal([CALLED, *(f"inputs.{name}" for name in names)])
        self._dispatcher.forward_inputs()
        output = await self._dispatcher.output()
        self._child.mark_for_saving()
        if frame.run.config.dry_run:
            return done(Placeholder(f"<the output of {step.label}>"))
        return done(step_value(printed(output), output=output))

    def close(self) -> None:
        self._child.scheduler.close()
