"""A model step whose call is made by the run's caller."""

import asyncio
from typing import Any

from ctxflow.data.messages import Message, Reply
from ctxflow.data.reasoning import separate_reasoning
from ctxflow.data.values import thaw
from ctxflow.errors import CtxflowError, InputError, NotReadyError
from ctxflow.language.spec import StepSpec
from ctxflow.replies import feedback
from ctxflow.replies.step_value import step_data
from ctxflow.runtime.nodes.model_step import StepRun
from ctxflow.runtime.run_state import RunState
from ctxflow.scheduler.plan import Outcome

_MODEL = "outside"


class OutsideStep(StepRun):
    def __init__(self, run: RunState, step: StepSpec) -> None:
        super().__init__(run, step)
        self._messages: tuple[Message, ...] = ()
        self._building = asyncio.Lock()

    async def request(self) -> dict[str, Any]:
        """It is built again only if a slot has arrived since."""
        async with self._building:
            if not (self._messages and self._frozen and self._frozen.found == self._view().found):
                try:
                    self._messages = await self.build_prompt()
                except CtxflowError as error:
                    raise NotReadyError(
                        f"{self._step.label}: {self._run.describe(error)}"
                    ) from None
        parameters = thaw(dict(self._chain[0].parameters))
        found = ((source.partition("."), status) for source, status in self._found.items())
        return {
            "messages": [message.to_dict() for message in self._messages],
            "schema": parameters.pop("schema", None),
            "parameters": parameters,
            "slots": {name: status for (kind, _, name), status in found if kind == "slots"},
        }

    async def outcome(self, text: str) -> Outcome:
        if not isinstance(text, str):
            raise InputError("a step's reply must be text")
        if not self._messages:
            await self.request()
        reply = separate_reasoning(Reply(_MODEL, self._run.masked(self._step, text)))
        fields: dict[str, Any] = {}
        if self._step.is_checked:
            fields, findings = await self._repairs().examine(reply, self._messages[-1].content)
            if findings:
                faults = self._run.masker.text(feedback.listed(findings))
                raise InputError(f"the `text` does not pass the step's checks:\n{faults}")
        call = self._call()  # So that the record has it, as a replay will ask for it.
        call.watcher.key = call.key(self._messages, {})
        call.watcher.replied(reply, reused=True)
        return self._finish(step_data(reply, self._run.masker) | fields)
