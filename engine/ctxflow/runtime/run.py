"""Executes one run from its first event to its result."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from ctxflow import events
from ctxflow.concurrency.threads import writer_threads
from ctxflow.data.values import thaw
from ctxflow.events.result import Result
from ctxflow.journal.entries import AttemptEnded
from ctxflow.language.spec import OUTPUT
from ctxflow.runtime.dispatcher import NodeDispatcher, NodeOverride
from ctxflow.runtime.event_stream import log
from ctxflow.runtime.failures import failure_of
from ctxflow.runtime.frame import Frame
from ctxflow.runtime.nodes.output import output_after_failed_write
from ctxflow.runtime.plugin_calls.hooks import call_hooks
from ctxflow.runtime.warm_up import models_to_warm_up, warm_up
from ctxflow.scheduler.plan import Plan

_INTERRUPTED = "interrupted"


class Run:
    def __init__(
        self,
        frame: Frame,
        *,
        plan: Plan | None = None,
        overrides: Mapping[str, NodeOverride] | None = None,
        save: Callable[[Frame], None] | None = None,
        warnings: Sequence[str] = (),
    ) -> None:
        """`frame` is the flow's top level. If the run succeeds, `save` is called on a thread
        before the result is reported. `warnings` become the run's first notices."""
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
            return await self._conclude(error, output_after_failed_write(self._frame))
        output = self._frame.value(OUTPUT)
        if self._save is None:
            return await self._conclude(None, output)
        saving = asyncio.ensure_future(self._save_and_conclude(self._save, output))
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
            # Listeners must get RunFinished, however the run ends.
            frame.scheduler.close()
            is_cancelled = isinstance(error, asyncio.CancelledError)
            await self._conclude(_INTERRUPTED if is_cancelled else state.masker.describe(error))
            raise
        finally:
            for task in warming:
                task.cancel()

    async def _save_and_conclude(self, save: Callable[[Frame], None], output: Any) -> Result:
        try:
            await writer_threads.run(partial(save, self._frame))
        except Exception as cause:
            error = f"the answer was not saved: {self._state.masker.describe(cause)}"
            log.error("%s", error)
            return await self._conclude(error, output)
        return await self._conclude(None, output)

    async def _conclude(self, error: str | None, output: Any = None) -> Result:
        """Complete the record, close the MCP servers, call the hooks and emit RunFinished."""
        stream = self._stream

        def finished() -> events.RunFinished:
            status, history = "failed" if error else "done", tuple(stream.history)
            is_recorded = bool(stream.journal and not stream.journal.error)
            result = Result(self._state.id, status, thaw(output), error, history, is_recorded)
            return events.RunFinished(stream.now(), result)

        if error is None:
            status = "done"
        elif error == _INTERRUPTED:
            status = _INTERRUPTED
        else:
            status = "failed"
        stream.record(AttemptEnded(stream.now(), status, output, error))
        try:
            await stream.flush()
            await self._state.mcp_servers.close()
            if self._state.hooks:
                await call_hooks(self._frame, "after_run", finished())
        finally:
            last = finished()
            stream.emit(last)
            stream.closed = True
        return last.result
