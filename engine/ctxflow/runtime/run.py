"""Executes one run from its first event to its result."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from ctxflow import events
from ctxflow.concurrency.threads import engine_threads, writer_threads
from ctxflow.data.values import thaw
from ctxflow.events.result import Result, unanswered
from ctxflow.journal.entries import AttemptEnded
from ctxflow.language.spec import OUTPUT, label_of
from ctxflow.runtime.dispatcher import NodeDispatcher, NodeOverride
from ctxflow.runtime.event_stream import log
from ctxflow.runtime.failures import failure_of
from ctxflow.runtime.frame import Frame
from ctxflow.runtime.nodes.output import output_after_failed_write
from ctxflow.runtime.plugin_calls.hooks import call_hooks
from ctxflow.runtime.warm_up import models_to_warm_up, warm_up
from ctxflow.scheduler.plan import Plan

Save = Callable[[Frame, str | None], None]
"""Stores what a run has produced. It takes the top frame, and the error if the run failed."""

_INTERRUPTED = "interrupted"


class Run:
    def __init__(
        self,
        frame: Frame,
        *,
        plan: Plan | None = None,
        overrides: Mapping[str, NodeOverride] | None = None,
        save: Save | None = None,
        warnings: Sequence[str] = (),
    ) -> None:
        """`frame` is the flow's top level. `save` is called on a thread before the result is
        reported, if the run succeeds or keeps failed turns. `warnings` become its first notices."""
        self._frame = frame
        self._state = frame.run
        self._stream = frame.run.stream
        self._dispatcher = NodeDispatcher(frame, plan, overrides)
        self._has_overrides = bool(overrides)
        self._save = save
        self._warnings = warnings

    async def execute(self) -> Result:
        await self._run_nodes()
        if error := failure_of(self._frame):
            log.error("%s", error)
            return await self._end(error, output_after_failed_write(self._frame))
        if self._frame.status(OUTPUT) == "waiting":
            return await self._wait()
        for question in unanswered(self._stream.history) if self._state.has_questions else ():
            self._stream.notice(
                f"{label_of(question.node)} got no answer: the run ended without it, since it is "
                "in an optional step; give that step a `wait`"
            )
        return await self._end(None, self._frame.value(OUTPUT))

    async def _wait(self) -> Result:
        """End this attempt, with all that the next one needs in the record."""
        from ctxflow.runtime.kept_inputs import entries_to_keep

        if not unanswered(self._stream.history):
            return await self._end(
                "a value that it shares with another run is waiting for approval"
            )
        self._state.questions.before_waiting()
        try:
            for entry in await engine_threads.run(lambda: [*entries_to_keep(self._frame)]):
                self._stream.record(entry)
        except (asyncio.CancelledError, Exception) as error:
            await self._end_early(error)
            raise
        return await self._conclude(None, is_waiting=True)

    async def _end_early(self, error: BaseException) -> None:
        """End a run that was cancelled or has crashed, so that listeners still get RunFinished."""
        self._frame.scheduler.close()
        is_cancelled = isinstance(error, asyncio.CancelledError)
        await self._end(_INTERRUPTED if is_cancelled else self._state.masker.describe(error))

    async def _end(self, error: str | None, output: Any = None) -> Result:
        conversation = self._frame.flow.conversation
        if self._save is None or (error and not (conversation and conversation.keeps_failed)):
            return await self._conclude(error, output)
        saving = asyncio.ensure_future(self._save_and_conclude(self._save, error, output))
        try:
            return await asyncio.shield(saving)
        except asyncio.CancelledError:
            await saving  # The write cannot be cancelled, so the result must say how it went.
            raise

    async def _run_nodes(self) -> None:
        frame, state = self._frame, self._state
        models = [] if self._has_overrides else models_to_warm_up(frame)
        inputs, nodes = state.masker.value(frame.inputs), tuple(frame.dag.nodes)
        started = events.RunStarted(0.0, state.id, nodes, inputs, state.user, state.config.session)
        self._stream.emit(started)
        for warning in self._warnings:
            self._stream.notice(warning)
        warming = [asyncio.create_task(warm_up(model, self._stream)) for model in models]
        try:
            await call_hooks(frame, "before_run", started)
            self._dispatcher.begin()
            await self._dispatcher.finish()
        except (asyncio.CancelledError, Exception) as error:
            await self._end_early(error)
            raise
        finally:
            for task in warming:
                task.cancel()

    async def _save_and_conclude(self, save: Save, error: str | None, output: Any) -> Result:
        try:
            await writer_threads.run(partial(save, self._frame, error))
        except Exception as cause:
            reason = self._state.masker.describe(cause)
            if error:
                self._stream.notice(f"the failed turn was not saved: {reason}")
            else:
                error = f"the answer was not saved: {reason}"
                log.error("%s", error)
        return await self._conclude(error, output)

    async def _conclude(
        self, error: str | None, output: Any = None, *, is_waiting: bool = False
    ) -> Result:
        """Complete the record, close the MCP servers, call the hooks and emit RunFinished."""
        stream, status_if_ok = self._stream, "waiting" if is_waiting else "done"

        def finished() -> events.RunFinished:
            status, history = "failed" if error else status_if_ok, tuple(stream.history)
            is_recorded = bool(stream.journal and not stream.journal.error)
            result = Result(self._state.id, status, thaw(output), error, history, is_recorded)
            return events.RunFinished(stream.now(), result)

        if error is None:
            status = status_if_ok
        elif error == _INTERRUPTED:
            status = _INTERRUPTED
        else:
            status = "failed"
        stream.record(AttemptEnded(stream.now(), status, output, error))
        try:
            await stream.flush()
            if is_waiting and stream.journal and stream.journal.is_lost:
                error = "the run cannot wait for an answer, since its record is not in the store"
                log.error("%s", error)
            await self._state.mcp_servers.close()
            if self._state.hooks:
                await call_hooks(self._frame, "after_run", finished())
        finally:
            last = finished()
            stream.emit(last)
            stream.closed = True
        return last.result
