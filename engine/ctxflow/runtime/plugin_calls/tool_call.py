"""Makes one tool call: checks its arguments, gets approval, runs it, and stores its result."""

import asyncio
import uuid
from collections.abc import Awaitable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from ctxflow import events
from ctxflow.concurrency import clock
from ctxflow.concurrency.threads import writer_threads
from ctxflow.data.durations import format_duration
from ctxflow.data.masking import MASK, without_passwords
from ctxflow.data.timezones import time_in
from ctxflow.data.values import FrozenDict, Text, texts_in, thaw
from ctxflow.errors import CtxflowError, StoreError, ToolError
from ctxflow.journal.past import ToolRequest
from ctxflow.language.spec import StepSpec, ToolStepSpec
from ctxflow.plugins.call import Call
from ctxflow.runtime.frame import Frame
from ctxflow.runtime.plugin_calls.confinement import tool_confinement
from ctxflow.runtime.plugin_calls.hooks import call_hooks
from ctxflow.runtime.plugin_calls.run_context import run_context
from ctxflow.runtime.plugin_calls.toolset import OfferedTool
from ctxflow.runtime.replay import past_for, record_tool_rerun
from ctxflow.runtime.run_state import RunState
from ctxflow.store import tool_uses, users
from ctxflow.store.types import Audience, ToolUse
from ctxflow.templates.printing import printed
from ctxflow.tools.approvals import Approval, NotGranted

T = TypeVar("T")


class ToolInvocation:
    """One call of a tool, by a model or by a `tool` step."""

    def __init__(
        self,
        frame: Frame,
        step: StepSpec | ToolStepSpec,
        call_id: str,
        name: str,
        arguments: Mapping[str, Any],
    ) -> None:
        """`arguments` leave out those that the flow fixes for a model, which are not reported."""
        self._frame = frame
        self._run = frame.run
        self._stream = frame.stream
        self._step = step
        self._id = call_id
        self._name = name
        self._arguments = arguments
        self._masker = frame.run.tool_masker
        self.may_retry = True
        self.is_stored = True
        self._digest = ""
        self._call = Call(frame.flow.folder, self._warn, step.id)
        self._context = run_context(frame, step, _model_of(step))

    def from_past(self, *cause: Any) -> events.ToolFinished | None:
        """Return the recorded result of this call, if any. `cause` is what else it depends on."""
        frame, step = self._frame, self._step
        self._digest = self._run.digest(self._name, self._arguments, *cause)
        call_id = self._id if isinstance(step, StepSpec) else None
        request = ToolRequest(
            self._digest, call_id, self._name, self._masker.value(self._arguments)
        )
        past = past_for(frame, step.id)
        recorded = past.tool(self._stream.path_of(step.id), request) if past else None
        if recorded is None:
            return None
        self.may_retry = False
        finished = events.ToolFinished(
            *self._event_fields(), recorded.result, recorded.error, recorded.changed, True
        )
        self._stream.emit(finished, self._digest)
        if finished.error is None and self.is_stored:
            self._run.tool_uses.append(self._tool_use(finished))
        return finished

    async def perform(self, offer: OfferedTool, fixed: Mapping[str, Any]) -> events.ToolFinished:
        """Run the tool. A failure is returned as a result with an `error`, not raised."""
        frame, tool, arguments = self._frame, offer.tool, FrozenDict({**self._arguments, **fixed})
        self._call.confinement = tool_confinement(frame, offer.ref.arguments)
        try:
            self._stop_if_halted()
            tool.check(arguments, self._context)
            self._refuse_redacted_arguments(arguments)
            if tool.needs:
                self._refuse_secret_placeholders(arguments)
                await self._run.approvals.require(
                    tool.needs, partial(self._approval, offer, arguments), self._digest
                )
        except CtxflowError as error:
            if isinstance(error, NotGranted) and isinstance(self._step, StepSpec):
                self._warn(str(error))
            self.may_retry = False
            return await self._fail(error)
        self._stop_if_halted()
        with frame.scheduler.shield(self._step.id, ends_job=isinstance(self._step, ToolStepSpec)):
            self._stream.emit(events.ToolCalled(*self._event_fields()), self._digest)
            record_tool_rerun(frame, self._step.id)
            await self._stream.flush()
            try:
                using = tool.run(arguments, self._call, self._context)
                result = self._masker.value(
                    self._run.attachments.take_from(await self._timed(using))
                )
            except CtxflowError as error:
                return await self._fail(error)
            for mark in self._masker.marks_in(result):
                self._warn(f"in what `{self._name}` gave, {mark} stands for that variable's value")
            finished = events.ToolFinished(*self._event_fields(), result, None, _changed(result))
            return await self._report(finished)

    async def refuse(self, error: str) -> events.ToolFinished:
        return await self._report(events.ToolFinished(*self._event_fields(), None, error))

    async def _fail(self, error: CtxflowError) -> events.ToolFinished:
        message = without_passwords(self._masker.text(str(error)))
        changed = error.changed if isinstance(error, ToolError) else ()
        return await self._report(
            events.ToolFinished(*self._event_fields(), None, message, changed)
        )

    def _refuse_redacted_arguments(self, arguments: Mapping[str, Any]) -> None:
        past = self._run.past
        if past and past.is_masked and any(MASK in text for text in texts_in(arguments)):
            raise ToolError(
                f"the arguments hold {MASK}, which the run's record has in place of a credential; "
                "write the call again without that, or start a new run"
            )

    def _refuse_secret_placeholders(self, arguments: Mapping[str, Any]) -> None:
        if marks := self._masker.marks_in(arguments):
            raise ToolError(
                f"{marks[0]} only stands for a value that is hidden from you, and would be written "
                "in its place; change the text around it instead, or leave that part to the user"
            )

    def _stop_if_halted(self) -> None:
        if self._frame.scheduler.halted_by:
            raise asyncio.CancelledError

    async def _approval(self, offer: OfferedTool, arguments: Mapping[str, Any]) -> Approval:
        assert offer.tool.needs is not None
        detail = await self._timed(offer.tool.preview(arguments, self._call, self._context))
        node = self._stream.path_of(self._step.id)
        return Approval(offer.tool.needs, node, self._name, self._id, self._masker.text(detail))

    async def _timed(self, work: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(self._step.timeout):
                return await work
        except TimeoutError:
            limit = format_duration(self._step.timeout)
            self.may_retry = False  # A plain function cannot be stopped, and could act twice.
            if isinstance(self._step, ToolStepSpec):
                self._digest = ""  # The record then has the call as cut off.
            raise ToolError(
                f"timed out after {limit}, which is the step's `timeout`; it may still take effect"
            ) from None

    def _event_fields(self) -> tuple[float, str, str, str, Mapping[str, Any]]:
        shown = self._masker.value(self._arguments)
        return self._stream.now(), self._step.id, self._id, self._name, shown

    async def _report(self, finished: events.ToolFinished) -> events.ToolFinished:
        frame = self._frame
        self._stream.emit(finished, self._digest)
        if finished.error is None and self.is_stored:
            await self._save(self._tool_use(finished))
        placed = replace(finished, node=self._stream.path_of(finished.node))
        await call_hooks(frame, "after_tool", placed)
        return finished

    def _tool_use(self, finished: events.ToolFinished) -> ToolUse:
        frame, now = self._frame, clock.now()
        is_public = bool(frame.flow.conversation and frame.flow.conversation.public)
        return ToolUse(
            id=uuid.uuid4().hex,
            session=self._run.config.session or "",
            query=self._run.id,
            step=self._stream.path_of(finished.node).removeprefix("steps."),
            tool=finished.tool,
            arguments=thaw(finished.arguments),
            result=printed(finished.result),
            at=time_in(self._run.zone, now).isoformat(),
            audience=Audience(frame.flow.agent, self._run.config.client or "", is_public),
            expires=frame.flow.expiry(now),
        )

    async def _save(self, use: ToolUse) -> None:
        self._run.tool_uses.append(use)
        if use.session and not self._run.config.is_offline:
            try:
                await writer_threads.run(partial(_store, self._run, use))
            except StoreError as error:  # The tool has acted, so its result must still be given.
                self._warn(f"the result of `{use.tool}` was not stored: {error}")

    def _warn(self, message: str) -> None:
        self._stream.notice(f"{self._step.label}: {message}")


def _store(run: RunState, use: ToolUse) -> None:
    snapshot, user = run.snapshot, run.user
    with snapshot.store.writing(user) as db:
        if not users.was_deleted(db, user, use.session, snapshot.version):
            tool_uses.add(db, user, use)
            users.advance(db, user)


def _changed(result: Any) -> tuple[str, ...]:
    paths = result.fields.get("changed") if isinstance(result, Text) else None
    return tuple(map(str, paths)) if isinstance(paths, list) else ()


def _model_of(step: StepSpec | ToolStepSpec) -> str:
    return step.model.text if isinstance(step, StepSpec) else "default"
