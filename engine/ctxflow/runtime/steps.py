"""Running a model step."""

from functools import partial
from typing import TYPE_CHECKING, Any

from ctxflow import events
from ctxflow.cache import sharing
from ctxflow.errors import CtxflowError, RenderError
from ctxflow.language.spec import StepSpec
from ctxflow.messages import Message, Reply
from ctxflow.models.calls import ModelCall
from ctxflow.models.choice import Model, provider_of
from ctxflow.models.credentials import configured_bases
from ctxflow.prompts.replies import step_value
from ctxflow.runtime.budgets import Draft, Prompt
from ctxflow.runtime.model_watcher import model_call
from ctxflow.runtime.state import RunState, View, done
from ctxflow.scheduler.plan import Outcome
from ctxflow.scheduler.scheduler import Job
from ctxflow.templates.environment import Placeholder
from ctxflow.threads import engine_threads

if TYPE_CHECKING:
    from ctxflow.cache.cached import Cached
    from ctxflow.cache.store import Entry

_CUT_SHORT = {
    "length": "the reply was cut off at the limit on its length; raise `max_output_tokens`",
    "content_filter": "the reply was cut off by the provider's content filter",
}


class StepRun:
    def __init__(self, run: RunState, step: StepSpec, *, is_answer: bool) -> None:
        self._run = run
        self._step = step
        self._is_answer = is_answer
        self._called = False
        self._chain = run.request.chooser.chain(step.model.text, step.parameters)

    def start(self) -> Outcome | Job:
        if self._run.request.dry_run:
            return self._rehearse
        return (self._step.cache and self._from_cache()) or self._perform

    async def build_prompt(self, model: Model | None = None) -> tuple[Message, ...]:
        """Read the slots as they are now, cut them to fit, and put that on record."""
        view = self._view()
        try:
            draft = Draft(self._run, self._step, view, model or self._chain[0])
            prompt = (
                await engine_threads.run(draft.fitted) if draft.needs_counting else draft.fitted()
            )
        except CtxflowError:
            self._run.commit(self._step, view)
            raise
        return self._announce(prompt)

    async def _perform(self) -> Outcome:
        call = self._call()
        await call.admit()
        try:
            # Only now, so that it gets all that has arrived.
            messages = await self.build_prompt(call.model)
            cached = self._cached(messages)
        except BaseException:
            call.release()
            raise
        if cached:
            return await self._share(cached, call, messages)
        return self._finish(self._data(await call.complete(messages)))

    async def _share(
        self, cached: "Cached", call: ModelCall, messages: tuple[Message, ...]
    ) -> Outcome:
        if cached.in_flight:
            call.release()
        flight = cached.begin(partial(self._make_entry, call, messages))
        # The place at the model passes to the computation, which may outlive this run.
        flight.add_done_callback(lambda _task: call.release())
        try:
            entry = await sharing.wait_for(flight)
        finally:
            if self._run.scheduler.fatal:
                sharing.end_if_unwanted(flight)
        if not self._called and not entry.keep:
            self._run.stream.notice(f"{self._step.label}: a fallback model gave the reply")
        return self._finish(entry.value, cached=not self._called)

    def _call(self) -> ModelCall:
        return model_call(self._run, self._step, self._chain, is_answer=self._is_answer)

    def _view(self) -> View:
        return self._run.view(self._run.dag.reads[self._step.id].body)

    def _announce(self, prompt: Prompt) -> tuple[Message, ...]:
        run, messages = self._run, prompt.messages
        run.commit(self._step, prompt.view)
        for cut in prompt.cuts:
            run.report_cut(self._step, cut)
        run.stream.emit(
            events.PromptBuilt(run.stream.now(), self._step.id, self._chain[0].name, messages)
        )
        return messages

    async def _rehearse(self) -> Outcome:
        try:
            await self.build_prompt()
        except RenderError as error:
            if not self._view().has_placeholder:
                raise
            self._run.stream.notice(f"{self._step.label} needs real values to be shown: {error}")
        return done(Placeholder(f"<the reply of {self._step.label}>"))

    def _from_cache(self) -> Outcome | None:
        """Looked up before the model is made ready, which can take seconds."""
        try:
            prompt = Draft(self._run, self._step, self._view(), self._chain[0]).fitted()
        except CtxflowError:
            return None  # It may render once more slots have arrived.
        messages = prompt.messages
        cached = self._cached(messages)
        hit = cached.look_up() if cached else None
        if cached is None or hit is None:
            return None
        self._announce(prompt)
        if hit.stale:
            compute = partial(self._make_entry, self._call(), messages)
            cached.refresh(compute, partial(self._run.refresh_failed, self._step))
        return self._finish(hit.entry.value, cached=True)

    def _cached(self, messages: tuple[Message, ...]) -> "Cached | None":
        if self._step.cache is None:
            return None
        model = self._chain[0]
        identity = {
            "model": [model.name, model.api_base or configured_bases(provider_of(model.name))],
            "parameters": sorted(model.parameters.items()),
            "messages": [message.to_dict() for message in messages],
        }
        return self._run.cached(self._step, identity, manner=repr(self._chain))

    async def _make_entry(self, call: ModelCall, messages: tuple[Message, ...]) -> "Entry":
        from ctxflow.cache.store import Entry

        self._called = True
        reply = await call.complete(messages)
        # A fallback's reply must not stand in for the first model's in later runs.
        keep = call.model is self._chain[0]
        return Entry(self._data(reply), self._run.effects.now(), keep=keep)

    def _data(self, reply: Reply) -> dict[str, Any]:
        text = self._run.masked(self._step, reply.text)
        return {"text": text, "finish_reason": reply.finish_reason}

    def _finish(self, data: dict[str, Any], *, cached: bool = False) -> Outcome:
        if problem := _CUT_SHORT.get(data["finish_reason"]):
            self._run.stream.notice(f"{self._step.label}: {problem}")
        elif not data["text"]:
            self._run.stream.notice(f"{self._step.label}: the reply is empty")
        return done(step_value(data["text"]), cached=cached)
