"""A model step with `tools`."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ctxflow import events
from ctxflow.concurrency.threads import engine_threads
from ctxflow.data.diagnostics import suggest
from ctxflow.data.messages import Message, Reply
from ctxflow.data.result import tool_report
from ctxflow.errors import CtxflowError
from ctxflow.journal.past import MISSED
from ctxflow.language.spec import StepSpec
from ctxflow.models.resolver import Model
from ctxflow.models.tokens import count_tokens
from ctxflow.prompts.budget import Overflow
from ctxflow.runtime.model_request import NodeCall
from ctxflow.runtime.nodes.model_step import StepRun
from ctxflow.runtime.nodes.prompt import Draft, Prompt
from ctxflow.runtime.plugin_calls.tool_call import ToolCall
from ctxflow.runtime.plugin_calls.toolset import Offer, open_toolbox
from ctxflow.runtime.run_state import RunState
from ctxflow.runtime.views import View
from ctxflow.scheduler.plan import Outcome
from ctxflow.templates.printing import printed
from ctxflow.templates.template import evaluate_all
from ctxflow.tools.tool_calls import Requested, requested_calls
from ctxflow.tools.transcript import Transcript

_CALLS_AT_ONCE = 16


class ToolLoop(StepRun):
    def __init__(self, run: RunState, step: StepSpec) -> None:
        super().__init__(run, step)
        self._offers: dict[str, Offer] = {}
        self._transcript = Transcript(step.max_result_tokens)
        self._finished: list[events.ToolFinished] = []
        self._ids: set[str] = set()
        self._rounds = 0
        self._asked_by = ""
        self._wants_answer = False

    async def _perform(self) -> Outcome:
        await self._open_toolbox()
        return await super()._perform()

    async def _rehearse(self) -> Outcome:
        await self._open_toolbox()
        return await super()._rehearse()

    async def _open_toolbox(self) -> None:
        run, step = self._run, self._step
        tools = run.past.offered(run.stream.place(step.id)) if run.past else None
        if tools is None:
            self._offers = {each.name: each for each in await open_toolbox(run, step, step.tools)}
            tools = tuple(offer.definition() for offer in self._offers.values())
        if tools:
            self._chain = tuple(model.with_parameters(tools=tools) for model in self._chain)

    async def _ask(self, call: NodeCall, messages: tuple[Message, ...]) -> Reply:
        """Ask until the model replies with no call. That reply gets every round's reasoning."""
        run, step, reasoning = self._run, self._step, list[str]()
        self._ids |= {each["id"] for message in messages for each in message.tool_calls}
        while True:
            is_last = self._wants_answer or self._rounds >= step.max_rounds
            forbidding = (
                {"tool_choice": "none"} if is_last and "tools" in call.model.parameters else {}
            )
            reply = await self._recovery.complete(call, messages, **forbidding)
            reasoning += filter(None, [reply.reasoning_text])
            if not reply.tool_calls:
                return replace(reply, reasoning_text="\n\n".join(reasoning)) if reasoning else reply
            if self._rounds >= step.max_rounds:
                raise CtxflowError(
                    f"the model still calls tools after {_rounds(step)}; raise `max_rounds`"
                )
            self._rounds += 1
            self._asked_by = call.watcher.key
            await self._play_round(reply)
            if self._rounds == step.max_rounds:
                run.stream.notice(
                    f"{step.label} has had its {_rounds(step)} of tools, and must now answer with "
                    "what it has; a higher `max_rounds` would give it more"
                )
            messages = await self._next_messages(call.model)
            run.stream.emit(
                events.PromptBuilt(run.stream.now(), step.id, call.model.name, messages, "tools")
            )

    async def _play_round(self, reply: Reply) -> None:
        calls, finished = requested_calls(reply, self._ids), []
        for batch in self._batches(calls):
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._answer(call)) for call in batch]
            finished += [task.result() for task in tasks]
        self._finished += finished
        mask = self._run.masker.value
        shown = (replace(call, arguments=mask(call.arguments)) for call in calls)
        answered = list(zip(shown, map(_told, finished), strict=True))
        self._transcript.add_round(reply, answered, self._recovery.sent)

    def _batches(self, calls: Sequence[Requested]) -> Iterator[list[Requested]]:
        """A call that writes or runs something may depend on any before it, and any after on it."""
        batch: list[Requested] = []
        for call in calls:
            acts = call.name in self._offers and self._offers[call.name].tool.needs
            if batch and (acts or len(batch) == _CALLS_AT_ONCE):
                yield batch
                batch = []
            batch.append(call)
            if acts:
                yield batch
                batch = []
        yield batch

    async def _answer(self, call: Requested) -> events.ToolFinished:
        use = ToolCall(self._run, self._step, call.id, call.name, call.arguments)
        if kept := use.from_past(self._asked_by, call.id, self._fixed.get(call.name)):
            return kept
        offer = self._offers.get(call.name)
        if offer is None:
            fix = suggest(call.name, self._offers) or f"use one of {', '.join(self._offers)}"
            return await use.refuse(f"there is no tool `{call.name}`; {fix}")
        if call.problem:
            return await use.refuse(call.problem)
        return await use.perform(offer, self._fixed[offer.name])

    async def build_prompt(self, model: Model | None = None) -> tuple[Message, ...]:
        messages = await super().build_prompt(model)
        self._fix_arguments()
        return messages

    def _fix_arguments(self) -> None:
        assert self._frozen is not None
        scope, offers = self._frozen.scope, {} if self._run.request.dry_run else self._offers
        self._fixed: dict[str, Mapping[str, Any]] = {
            name: evaluate_all(offer.ref.arguments, scope) for name, offer in offers.items()
        }

    async def _extended(self, call: NodeCall, more: Sequence[Message]) -> tuple[Message, ...]:
        """Only a model that may not call tools can be held to a schema."""
        self._wants_answer = not self._step.checks
        self._transcript.add(more)
        return await self._next_messages(call.model)

    async def _next_messages(self, model: Model) -> tuple[Message, ...]:
        assert self._frozen is not None
        if self._step.join_late:
            await self._join_late(self._frozen)
        prompt = await self._fit(model)
        self._report_cuts(prompt)
        return prompt.messages

    async def _fit(self, model: Model) -> Prompt:
        assert self._frozen is not None
        if self._transcript.is_empty:
            return await super()._fit(model)
        return await engine_threads.run(partial(self._fitted, self._frozen, model))

    def _later_purpose(self) -> str | None:
        return None if self._transcript.is_empty else "tools"

    async def _join_late(self, before: View) -> None:
        run, step, phase = self._run, self._step, f"round {self._rounds}"
        for source, terms in run.dag.reads[step.id].body.items():
            if run.pin(step.id, phase, source, terms) not in (None, *MISSED):
                await run.owner(source).until_settled(source)
        view = run.view(step, phase)
        if view.found == before.found:
            run.note_view(step, view)
        else:
            self._frozen = view
            run.commit(step, view)
            self._fix_arguments()

    def _fitted(self, view: View, model: Model) -> Prompt:
        """The transcript may have half of the window before optional slots give way to it."""
        transcript, count = self._transcript, partial(count_tokens, model)
        while True:
            following, window = transcript.messages(count), self._recovery.window
            draft = Draft(self._run, self._step, view, model, following, window)
            if not (draft.crowds_out_slots() and transcript.tighten()):
                try:
                    return draft.fitted()
                except Overflow:
                    if not transcript.tighten():
                        raise
            self._run.stream.notice(
                f"{self._step.label}: its tools' calls and results were cut to fit the window"
            )

    def _fields(self, data: dict[str, Any]) -> dict[str, Any]:
        return super()._fields(data) | {"tool_calls": list(map(tool_report, self._finished))}


def _told(finished: events.ToolFinished) -> str:
    """Some providers refuse an empty message."""
    if finished.error is not None:
        return f"error: {finished.error}"
    return printed(finished.result) or "(no output)"


def _rounds(step: StepSpec) -> str:
    return f"{step.max_rounds} round{'s' * (step.max_rounds > 1)}"
