"""One call of a tool: checked, approved, run, kept and reported."""

import asyncio
import uuid
from collections.abc import Awaitable, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from ctxflow import events
from ctxflow.concurrency.threads import engine_threads
from ctxflow.data.durations import format_duration
from ctxflow.data.masking import MASK, without_passwords
from ctxflow.data.values import FrozenDict, Text, texts_in, thaw
from ctxflow.errors import CtxflowError, StoreError, ToolError
from ctxflow.journal.past import ToolRequest
from ctxflow.language.spec import StepSpec, ToolStepSpec
from ctxflow.plugins.call import Call
from ctxflow.runtime.plugin_calls.confinement import tool_confinement
from ctxflow.runtime.plugin_calls.hooks import call_hooks
from ctxflow.runtime.plugin_calls.run_context import run_context
from ctxflow.runtime.plugin_calls.toolset import Offer
from ctxflow.runtime.replay import note_tool_run, past_for
from ctxflow.runtime.run_state import RunState
from ctxflow.store import tool_uses, users
from ctxflow.store.types import Audience, ToolUse
from ctxflow.templates.printing import printed
from ctxflow.tools.approvals import Approval, NotGranted

T = TypeVar("T")


class ToolCall:
    def __init__(
        self,
        run: RunState,
        step: StepSpec | ToolStepSpec,
        call_id: str,
        name: str,
        arguments: Mapping[str, Any],
    ) -> None:
        """`arguments` are those that are reported."""
        self._run = run
        self._step = step
        self._id = call_id
        self._name = name
        self._arguments = arguments
        self._masker = run.tool_masker
        self.may_retry = True
        self._key = ""
        self._call = Call(run.flow.folder, self._warn, step.id)
        self._context = run_context(run, step, _model_of(step))

    def from_past(self, *cause: Any) -> events.ToolFinished | None:
        """`cause` is what else the result depends on."""
        run, step = self._run, self._step
        if run.has_keys:
            self._key = run.redactor.digest(self._name, self._arguments, *cause)
        call_id = self._id if isinstance(step, StepSpec) else None
        request = ToolRequest(self._key, call_id, self._name, self._masker.value(self._arguments))
        past = past_for(run, step.id)
        kept = past.tool(run.stream.place(step.id), request) if past else None
        if kept is None:
            return None
        self.may_retry = False
        finished = events.ToolFinished(*self._head(), kept.result, kept.error, kept.changed, True)
        run.stream.emit(finished, self._key)
        if finished.error is None:
            run.tool_uses.append(self._use(finished))
        return finished

    async def perform(self, offer: Offer, fixed: Mapping[str, Any]) -> events.ToolFinished:
        """A failure is a result like any other."""
        run, tool, arguments = self._run, offer.tool, FrozenDict({**self._arguments, **fixed})
        self._call.confinement = tool_confinement(run, offer.ref.arguments)
        try:
            self._go_on()
            tool.check(arguments, self._context)
            self._check_for_masks(arguments)
            if tool.needs:
                self._check_for_marks(arguments)
                await run.approvals.require(tool.needs, partial(self._approval, offer, arguments))
        except CtxflowError as error:
            if isinstance(error, NotGranted) and isinstance(self._step, StepSpec):
                self._warn(str(error))
            self.may_retry = False
            return await self._fail(error)
        self._go_on()
        with run.scheduler.shield(self._step.id, ends_job=isinstance(self._step, ToolStepSpec)):
            run.stream.emit(events.ToolCalled(*self._head()), self._key)
            note_tool_run(run, self._step.id)
            await run.stream.recorded()
            try:
                using = run.effects.use_tool(tool, arguments, self._call, self._context)
                result = self._masker.value(await self._timed(using))
            except CtxflowError as error:
                return await self._fail(error)
            for mark in self._masker.marks_in(result):
                self._warn(f"in what `{self._name}` gave, {mark} stands for that variable's value")
            finished = events.ToolFinished(*self._head(), result, None, _changed(result))
            return await self._report(finished)

    async def refuse(self, error: str) -> events.ToolFinished:
        return await self._report(events.ToolFinished(*self._head(), None, error))

    async def _fail(self, error: CtxflowError) -> events.ToolFinished:
        message = without_passwords(self._masker.text(str(error)))
        changed = error.changed if isinstance(error, ToolError) else ()
        return await self._report(events.ToolFinished(*self._head(), None, message, changed))

    def _check_for_masks(self, arguments: Mapping[str, Any]) -> None:
        past = self._run.past
        if past and past.is_masked and any(MASK in text for text in texts_in(arguments)):
            raise ToolError(
                f"the arguments hold {MASK}, which the run's record has in place of a credential; "
                "write the call again without that, or start a new run"
            )

    def _check_for_marks(self, arguments: Mapping[str, Any]) -> None:
        for mark in self._masker.marks_in(arguments):
            raise ToolError(
                f"{mark} only stands for a value that is hidden from you, and would be written in "
                "its place; change the text around it instead, or leave that part to the user"
            )

    def _go_on(self) -> None:
        if self._run.scheduler.fatal:
            raise asyncio.CancelledError

    async def _approval(self, offer: Offer, arguments: Mapping[str, Any]) -> Approval:
        assert offer.tool.needs is not None
        detail = await self._timed(offer.tool.preview(arguments, self._call, self._context))
        node = self._run.stream.place(self._step.id)
        return Approval(offer.tool.needs, node, self._name, self._id, self._masker.text(detail))

    async def _timed(self, work: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(self._step.timeout):
                return await work
        except TimeoutError:
            limit = format_duration(self._step.timeout)
            self.may_retry = False  # A plain function cannot be stopped, and could act twice.
            if isinstance(self._step, ToolStepSpec):
                self._key = ""  # The record then has the call as cut off.
            raise ToolError(
                f"timed out after {limit}, which is the step's `timeout`; it may still take effect"
            ) from None

    def _head(self) -> tuple[float, str, str, str, Mapping[str, Any]]:
        shown = self._masker.value(self._arguments)
        return self._run.stream.now(), self._step.id, self._id, self._name, shown

    async def _report(self, finished: events.ToolFinished) -> events.ToolFinished:
        run = self._run
        run.stream.emit(finished, self._key)
        if finished.error is None:
            await self._keep(self._use(finished))
        placed = replace(finished, node=run.stream.place(finished.node))
        await call_hooks(run, "after_tool", placed)
        return finished

    def _use(self, finished: events.ToolFinished) -> ToolUse:
        run, now = self._run, self._run.effects.now()
        is_public = bool(run.flow.conversation and run.flow.conversation.public)
        return ToolUse(
            id=uuid.uuid4().hex,
            session=run.request.session or "",
            query=run.id,
            step=run.stream.place(finished.node).removeprefix("steps."),
            tool=finished.tool,
            arguments=thaw(finished.arguments),
            result=printed(finished.result),
            at=datetime.fromtimestamp(now).astimezone().isoformat(),
            audience=Audience(run.flow.agent, run.request.client or "", is_public),
            expires=run.flow.expiry(now),
        )

    async def _keep(self, use: ToolUse) -> None:
        run = self._run
        run.tool_uses.append(use)
        if use.session and not run.request.is_rehearsed:
            try:
                await engine_threads.run(partial(_store, run, use))
            except StoreError as error:  # The tool has acted, so its result must still be given.
                self._warn(f"the result of `{use.tool}` was not stored: {error}")

    def _warn(self, message: str) -> None:
        self._run.stream.notice(f"{self._step.label}: {message}")


def _store(run: RunState, use: ToolUse) -> None:
    instance, user = run.instance, run.request.user
    with instance.store.writing() as db:
        if not users.was_deleted(db, user, use.session, instance.snapshot):
            tool_uses.add(db, user, use)
            users.advance(db, user)


def _changed(result: Any) -> tuple[str, ...]:
    paths = result.fields.get("changed") if isinstance(result, Text) else None
    return tuple(map(str, paths)) if isinstance(paths, list) else ()


def _model_of(step: StepSpec | ToolStepSpec) -> str:
    return step.model.text if isinstance(step, StepSpec) else "default"
