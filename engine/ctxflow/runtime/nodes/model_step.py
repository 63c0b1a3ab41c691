"""Running a model step."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ctxflow import events
from ctxflow.cache import singleflight
from ctxflow.concurrency.threads import engine_threads
from ctxflow.data.messages import Message, Reply, Segment
from ctxflow.data.reasoning import split_reasoning
from ctxflow.errors import CtxflowError, RenderError
from ctxflow.language.spec import CachePolicy, StepSpec
from ctxflow.models.resolver import Model
from ctxflow.prompts.budget import Overflow
from ctxflow.replies.step_value import step_data, step_value
from ctxflow.runtime.model_request import NodeCall, request_identity
from ctxflow.runtime.nodes.overflow_recovery import OverflowRecovery
from ctxflow.runtime.nodes.prompt import Draft, Prompt
from ctxflow.runtime.replay import as_outcome
from ctxflow.runtime.run_state import RunState
from ctxflow.runtime.views import View, done
from ctxflow.scheduler.plan import Outcome
from ctxflow.scheduler.scheduler import Job
from ctxflow.templates.environment import Placeholder

if TYPE_CHECKING:
    from ctxflow.cache.cached import Cached
    from ctxflow.cache.disk import Entry
    from ctxflow.runtime.nodes.repair import Repairs

_CUT_SHORT = {
    "length": "the reply was cut off at the limit on its length; raise `max_output_tokens`",
    "content_filter": "the reply was cut off by the provider's content filter",
}


class StepRun:
    def __init__(self, run: RunState, step: StepSpec) -> None:
        self._run = run
        if run.request.caches_replies and not (step.cache or step.tools):
            step = replace(step, cache=CachePolicy())
        self._step = step
        self._is_expected = bool(run.past and run.past.expects(run.stream.place(step.id)))
        self._frozen: View | None = None
        self._found: Mapping[str, str] = {}
        self._called = False
        schema = {"schema": step.schema.schema} if step.schema else {}
        chain = run.request.resolver.chain(step.model.text, {**step.parameters, **schema})
        self._chain = tuple(replace(m, window=step.window) for m in chain) if step.window else chain
        self._following: Sequence[Message] = ()
        """The messages that follow the step's own in its latest request."""
        self._recovery = OverflowRecovery(run, step, self._fit, self._announce_again)

    def start(self) -> Outcome | Job:
        if self._run.request.dry_run:
            return self._rehearse
        return (self._step.cache and not self._is_expected and self._from_cache()) or self._perform

    async def build_prompt(self, model: Model | None = None) -> tuple[Message, ...]:
        """Read the slots as they are now, cut them to fit, and put that on record."""
        view = self._frozen = self._view()
        try:
            prompt = await self._fit(model or self._chain[0])
        except CtxflowError:
            self._run.commit(self._step, view)
            raise
        return self._announce(prompt)

    async def _fit(self, model: Model) -> Prompt:
        assert self._frozen is not None
        window = self._recovery.window
        draft = Draft(self._run, self._step, self._frozen, model, self._following, window)
        return await engine_threads.run(draft.fitted) if draft.needs_counting else draft.fitted()

    async def _perform(self) -> Outcome:
        call = self._call()
        if not self._is_expected:
            await call.admit()
        try:
            # Only now, so that it gets all that has arrived.
            messages = await self.build_prompt(call.model)
            cached = self._cached(messages)
        except BaseException:
            call.release()
            raise
        if (cached or self._is_expected) and (kept := self._from_past(call, messages)):
            call.release()
            return kept
        if cached:
            return await self._share(cached, call, messages)
        return self._finish(await self._reply(call, messages))

    def _from_past(self, call: NodeCall, messages: tuple[Message, ...]) -> Outcome | None:
        run, path = self._run, self._run.stream.place(self._step.id)
        key = run.keys[self._step.id] = call.key(messages, {})
        kept = run.past.step(path, key) if run.past else None
        return as_outcome(kept) if kept else None

    async def _share(
        self, cached: "Cached", call: NodeCall, messages: tuple[Message, ...]
    ) -> Outcome:
        if cached.in_flight:
            call.release()
        flight = cached.begin(partial(self._make_entry, call, messages))
        # The place at the model passes to the computation, which may outlive this run.
        flight.add_done_callback(lambda _task: call.release())
        try:
            entry = await singleflight.wait_for(flight)
        finally:
            if self._run.scheduler.fatal:
                singleflight.end_if_unwanted(flight)
        if not self._called and not entry.keep:
            source = "a fallback model, or from a shortened prompt"
            self._run.stream.notice(f"{self._step.label}: the reply came from {source}")
        return self._finish(entry.value, cached=not self._called)

    def _call(self) -> NodeCall:
        return NodeCall(self._run, self._step, self._step.model.text, self._chain)

    def _view(self) -> View:
        return self._run.view(self._step)

    def _announce(self, prompt: Prompt) -> tuple[Message, ...]:
        run, messages, self._found = self._run, prompt.messages, prompt.view.found
        run.commit(self._step, prompt.view)
        for cut in prompt.cuts:
            run.report_cut(self._step, cut)
        first, now = self._chain[0], run.stream.now()
        tools = first.parameters.get("tools", ())
        run.stream.emit(events.PromptBuilt(now, self._step.id, first.name, messages, tools=tools))
        return messages

    def _announce_again(self, prompt: Prompt, model: Model) -> None:
        """Put a prompt on record in place of the latest, which was too long for the server."""
        if purpose := self._later_purpose():
            self._report_cuts(prompt)
            stream = self._run.stream
            stream.emit(
                events.PromptBuilt(
                    stream.now(), self._step.id, model.name, prompt.messages, purpose
                )
            )
        else:
            self._announce(prompt)

    def _later_purpose(self) -> str | None:
        return "repair" if self._following else None

    async def _rehearse(self) -> Outcome:
        try:
            await self.build_prompt()
        except RenderError as error:
            if not self._view().lacks([each.template for each in self._step.body_references()]):
                raise
            self._run.stream.notice(f"{self._step.label} needs real values to be shown: {error}")
        return done(Placeholder(f"<the reply of {self._step.label}>"))

    def _from_cache(self) -> Outcome | None:
        """Looked up before the model is made ready, which can take seconds."""
        view = self._frozen = self._view()
        try:
            prompt = Draft(self._run, self._step, view, self._chain[0]).fitted()
            cached = self._cached(messages := prompt.messages)
        except CtxflowError:
            return None  # It may render once more slots have arrived.
        hit = cached.look_up() if cached else None
        if cached is None or hit is None:
            return None
        self._announce(prompt)
        self._run.keys[self._step.id] = self._call().key(messages, {})
        if hit.stale:
            compute = partial(self._make_entry, self._call(), messages)
            cached.refresh(compute, partial(self._run.refresh_failed, self._step))
        return self._finish(hit.entry.value, cached=True)

    def _cached(self, messages: tuple[Message, ...]) -> "Cached | None":
        if self._step.cache is None:
            return None
        identity = {
            **request_identity(self._chain[0], messages),
            "checks": self._repairs().identity() if self._step.checks else [],
        }
        return self._run.cached(self._step, identity, manner=repr(self._chain))

    async def _make_entry(self, call: NodeCall, messages: tuple[Message, ...]) -> "Entry":
        from ctxflow.cache.disk import Entry

        self._called = True
        data = await self._reply(call, messages)
        # A reply from a fallback, or to a shorter prompt, must not answer this request later.
        keep = call.model is self._chain[0] and not self._recovery.has_cut
        return Entry(data, self._run.effects.now(), keep=keep)

    def _repairs(self) -> "Repairs":
        from ctxflow.runtime.nodes.repair import Repairs

        assert self._frozen is not None
        return Repairs(self._run, self._step, self._frozen)

    async def _extended(self, call: NodeCall, more: Sequence[Message]) -> tuple[Message, ...]:
        """Optional slots give way to a repair. If that is not enough, the faulty reply does."""
        self._following = more
        try:
            prompt = await self._fit(call.model)
        except Overflow:
            stub = replace(more[0], segments=(Segment("(too long to repeat)"),))
            self._following = [stub, *more[1:]]
            prompt = await self._fit(call.model)
        self._report_cuts(prompt)
        return prompt.messages

    def _report_cuts(self, prompt: Prompt) -> None:
        for cut in prompt.cuts:
            self._run.report_cut(self._step, cut)
            if cut.kept is None:
                self._run.went_without(self._step, cut.slot, "dropped")

    async def _ask(self, call: NodeCall, messages: tuple[Message, ...]) -> Reply:
        return await self._recovery.complete(call, messages)

    async def _reply(self, call: NodeCall, messages: tuple[Message, ...]) -> dict[str, Any]:
        if self._step.is_checked:
            try:
                ask, extend = partial(self._ask, call), partial(self._extended, call)
                return await self._repairs().passing_reply(call, messages, ask, extend)
            finally:
                call.release()
        reply = await self._ask(call, messages)
        text = self._run.masked(self._step, reply.text)
        return step_data(replace(reply, text=text), self._run.masker)

    def _finish(self, data: dict[str, Any], *, cached: bool = False) -> Outcome:
        if "reasoning" not in data:  # An earlier release cached it, with reasoning in the text.
            reasoning, text = split_reasoning(data["text"])
            data = {**data, "text": text, "reasoning": reasoning}
        if problem := _CUT_SHORT.get(data["finish_reason"]):
            self._run.stream.notice(f"{self._step.label}: {problem}")
        elif not data["text"]:
            self._run.stream.notice(f"{self._step.label}: the reply is empty")
        return done(step_value(data["text"], **self._fields(data)), cached=cached)

    def _fields(self, data: dict[str, Any]) -> dict[str, Any]:
        fields = {"data": data["data"]} if self._step.schema else {}
        # A step that an earlier release recorded gains no field: later digests cover its value.
        return fields if data["reasoning"] is None else fields | {"reasoning": data["reasoning"]}
