"""Runs a model step with `tools`: asks, runs the calls in the reply, and asks again."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ctxflow import events
from ctxflow.concurrency.threads import engine_threads
from ctxflow.data.attachments import attachments_of
from ctxflow.data.messages import Message, Reply
from ctxflow.errors import CtxflowError
from ctxflow.errors.diagnostics import suggest
from ctxflow.events.result import tool_report
from ctxflow.journal.past import MISSED
from ctxflow.language.spec import Name, StepSpec, ToolRef
from ctxflow.models.resolver import Model
from ctxflow.models.windows import count_tokens
from ctxflow.prompts.budget import Overflow
from ctxflow.runtime.frame import Frame
from ctxflow.runtime.model_request import ModelRequest
from ctxflow.runtime.nodes.compaction import Compactor
from ctxflow.runtime.nodes.model_step import ModelStep
from ctxflow.runtime.nodes.prompt import Prompt, PromptDraft
from ctxflow.runtime.plugin_calls.tool_call import ToolInvocation
from ctxflow.runtime.plugin_calls.toolset import OfferedTool, open_toolset
from ctxflow.runtime.reporting import (
    record_optional_reads,
    report_view,
)
from ctxflow.runtime.views import View
from ctxflow.scheduler.plan import Outcome
from ctxflow.templates.printing import printed
from ctxflow.templates.template import evaluate_all
from ctxflow.tools.result_reader import ResultReader
from ctxflow.tools.tool_calls import ParsedCall, parse_calls
from ctxflow.tools.transcript import ToolResult, Transcript

_CALLS_AT_ONCE = 16


class ToolLoop(ModelStep):
    def __init__(self, frame: Frame, step: StepSpec) -> None:
        super().__init__(frame, step)
        self._tools: dict[str, OfferedTool] = {}
        self._transcript = Transcript(step.max_result_tokens)
        self._finished: list[events.ToolFinished] = []
        self._ids: set[str] = set()
        self._rounds = 0
        self._fixed: dict[str, Mapping[str, Any]] = {}
        """The arguments that the flow sets and the model does not see, by tool."""
        self._wants_answer = False
        self._compactor = Compactor(frame, step, self._transcript)
        self._reader: ResultReader | None = None
        self._may_offer_reader = True
        self._more_tools: dict[str, Any] = {}
        """The `tools` parameter with the reader added, once a result has been shortened."""

    async def _execute(self) -> Outcome:
        await self._open_toolset()
        try:
            return await super()._execute()
        finally:
            self._compactor.close()

    async def _dry_run(self) -> Outcome:
        await self._open_toolset()
        return await super()._dry_run()

    async def _open_toolset(self) -> None:
        frame, step = self._frame, self._step
        tools = self._run.past.offered(self._path) if self._run.past else None
        if tools is None:
            self._tools = {each.name: each for each in await open_toolset(frame, step, step.tools)}
            tools = tuple(offer.definition() for offer in self._tools.values())
        if tools:
            self._chain = tuple(model.with_parameters(tools=tools) for model in self._chain)
        if self._run.holds_prefix:
            count, taken = partial(count_tokens, self._chain[0]), [each["name"] for each in tools]
            reader = ResultReader(self._transcript.results, step.max_result_tokens, count, taken)
            self._reader, self._transcript.reader = reader, reader.name

    async def _ask(self, request: ModelRequest, messages: tuple[Message, ...]) -> Reply:
        """Ask until the model replies with no call. That reply gets every round's reasoning."""
        stream, step, reasoning = self._stream, self._step, list[str]()
        self._ids |= {each.id for message in messages for each in message.tool_calls}
        while True:
            is_last = self._wants_answer or self._rounds >= step.max_rounds
            forbidding = (
                {"tool_choice": "none"} if is_last and "tools" in request.model.parameters else {}
            )
            parameters = {**self._more_tools, **forbidding}
            reply = await self._recovery.complete(request, messages, **parameters)
            if reply.reasoning_text:
                reasoning.append(reply.reasoning_text)
            if not reply.tool_calls:
                return replace(reply, reasoning_text="\n\n".join(reasoning)) if reasoning else reply
            if self._rounds >= step.max_rounds:
                raise CtxflowError(
                    f"the model still calls tools after {_rounds(step)}; raise `max_rounds`"
                )
            self._rounds += 1
            self._compactor.is_catching_up = request.was_reused
            tools = {**request.model.parameters, **parameters}.get("tools", ())
            await self._run_round(reply, request.digest(self._recovery.sent, parameters), tools)
            if self._rounds == step.max_rounds:
                stream.notice(
                    f"{step.label} has had its {_rounds(step)} of tools, and must now answer with "
                    "what it has; a higher `max_rounds` would give it more"
                )
            messages = await self._next_messages(request.model)
            name, tools = request.model.name, self._more_tools.get("tools", ())
            stream.emit(events.PromptBuilt(stream.now(), step.id, name, messages, "tools", tools))

    async def _run_round(
        self, reply: Reply, digest: str, tools: Sequence[Mapping[str, Any]]
    ) -> None:
        """Run the reply's calls. `digest` and `tools` are those of the request that it answered."""
        calls, finished = parse_calls(reply, self._ids), []
        for batch in self._batches(calls):
            if len(batch) == 1:  # It may wait for approval, which a task group would wrap.
                finished.append(await self._run_call(batch[0], digest))
                continue
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._run_call(call, digest)) for call in batch]
            finished += [task.result() for task in tasks]
        self._finished += finished
        mask = self._run.masker.value
        shown = (replace(call, arguments=mask(call.arguments)) for call in calls)
        answered = list(zip(shown, map(_result_of, finished), strict=True))
        self._transcript.add_round(reply, answered, self._recovery.sent, tools)

    def _batches(self, calls: Sequence[ParsedCall]) -> Iterator[list[ParsedCall]]:
        """Group the calls that may run concurrently. One that writes or executes runs alone."""
        batch: list[ParsedCall] = []
        for call in calls:
            acts = call.name in self._tools and self._tools[call.name].tool.needs
            if batch and (acts or len(batch) == _CALLS_AT_ONCE):
                yield batch
                batch = []
            batch.append(call)
            if acts:
                yield batch
                batch = []
        yield batch

    async def _run_call(self, call: ParsedCall, digest: str) -> events.ToolFinished:
        use = ToolInvocation(self._frame, self._step, call.id, call.name, call.arguments)
        is_reading = bool(self._reader and call.name == self._reader.name)
        use.is_stored = not is_reading  # The result that it repeats is stored already.
        if recorded := use.from_past(digest, call.id, self._fixed.get(call.name)):
            return recorded
        offer = self._tools.get(call.name)
        if self._reader and is_reading:
            offer = self._offer_of(self._reader)
        if offer is None:
            fix = suggest(call.name, self._tools) or f"use one of {', '.join(self._tools)}"
            return await use.refuse(f"there is no tool `{call.name}`; {fix}")
        if call.problem:
            return await use.refuse(call.problem)
        return await use.perform(offer, self._fixed.get(offer.name, {}))

    def _offer_of(self, reader: ResultReader) -> OfferedTool:
        ref = ToolRef(Name(reader.name, self._step.at), None, None, None, {})
        return OfferedTool(reader.name, reader, ref)

    async def _build_prompt(self, model: Model) -> tuple[Message, ...]:
        messages = await super()._build_prompt(model)
        self._fix_arguments()
        self._compactor.task = messages[-1].content
        return messages

    def _fix_arguments(self) -> None:
        assert self._view is not None
        scope, offers = self._view.scope, {} if self._run.config.dry_run else self._tools
        self._fixed = {
            name: evaluate_all(offer.ref.arguments, scope) for name, offer in offers.items()
        }

    async def _extend_prompt(
        self, request: ModelRequest, more: Sequence[Message]
    ) -> tuple[Message, ...]:
        # Providers enforce a schema only on a request that forbids tool calls.
        self._wants_answer = bool(self._step.schema) and not self._step.checks
        self._transcript.add(more)
        return await self._next_messages(request.model)

    async def _next_messages(self, model: Model) -> tuple[Message, ...]:
        assert self._view is not None
        if self._step.join_late:
            await self._join_late(self._view)
        prompt = await self._fit(model)
        self._report_cuts(prompt)
        return prompt.messages

    async def _fit(self, model: Model) -> Prompt:
        assert self._view is not None
        if self._transcript.is_empty:
            return await super()._fit(model)
        draft = partial(self._draft_with_rounds, self._view, model)
        if self._reader:
            load = await self._compactor.make_room(model, lambda: self._compactor.measure(draft()))
            if load:  # A reading that filled the window would only be shortened again.
                self._reader.cap = min(self._step.max_result_tokens, load.room // 4)
        return self._adopt(await engine_threads.run(partial(self._fitted, draft)))

    def _draft_with_rounds(self, view: View, model: Model) -> PromptDraft:
        """Draft the prompt, and offer the reader from the first one that lacks part of a result.

        Most loops never need that tool, and their requests are better without it.
        """
        transcript, count = self._transcript, partial(count_tokens, model)
        if self._reader and self._may_offer_reader and transcript.has_gaps(count):
            reader = self._offer_of(self._reader).definition()
            self._may_offer_reader = False
            self._more_tools = {"tools": (*model.parameters.get("tools", ()), reader)}
        model = model.with_parameters(**self._more_tools)
        return self._draft(view, model, transcript.messages(count))

    def _follow_up_purpose(self) -> str | None:
        return None if self._transcript.is_empty else "tools"

    async def _join_late(self, before: View) -> None:
        """Bring in the optional slots that have arrived since the last round."""
        frame, step, phase = self._frame, self._step, f"round {self._rounds}"
        for source, read_options in frame.dag.reads[step.id].body.items():
            if frame.recorded_status(step.id, phase, source, read_options) not in (None, *MISSED):
                await frame.owner(source).until_settled(source)
        view = frame.view(step, phase)
        if view.found == before.found:
            record_optional_reads(frame, step, view)
        else:
            self._view = view
            report_view(frame, step, view)
            self._fix_arguments()

    def _fitted(self, make_draft: Callable[[], PromptDraft]) -> Prompt:
        """Fit the prompt. Optional slots are cut until the transcript takes half of the window."""
        transcript = self._transcript
        while True:
            draft = make_draft()
            if not (draft.crowds_out_slots() and transcript.tighten()):
                try:
                    return self._compactor.fitted(draft)
                except Overflow:
                    if not transcript.tighten():
                        if not self._more_tools:
                            raise
                        self._more_tools = {}  # Even the reader's description does not fit.
            self._stream.notice(
                f"{self._step.label}: its tools' calls and results were cut to fit the window"
            )

    def _fields(self, data: dict[str, Any]) -> dict[str, Any]:
        return super()._fields(data) | {"tool_calls": list(map(tool_report, self._finished))}


def _result_of(finished: events.ToolFinished) -> ToolResult:
    """Return what the model is told of a call. Some providers refuse an empty message."""
    if finished.error is not None:
        return ToolResult(f"error: {finished.error}")
    return ToolResult(printed(finished.result) or "(no output)", attachments_of(finished.result))


def _rounds(step: StepSpec) -> str:
    return f"{step.max_rounds} round{'s' if step.max_rounds > 1 else ''}"
