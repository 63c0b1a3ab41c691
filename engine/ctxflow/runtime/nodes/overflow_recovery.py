"""Fits a step's prompt to the window that its server reports, and asks once more."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from ctxflow.concurrency.threads import engine_threads
from ctxflow.data.messages import Message, Reply
from ctxflow.journal.entries import WindowReported
from ctxflow.language.spec import StepSpec
from ctxflow.models.overflow import (
    ContextOverflowError,
    ReportedWindow,
    remember_window,
    remembered_window,
    reported_window,
)
from ctxflow.models.registry import backend_for
from ctxflow.models.resolver import Model
from ctxflow.prompts.budget import Overflow
from ctxflow.runtime.frame import Frame
from ctxflow.runtime.model_request import ModelRequest
from ctxflow.runtime.nodes.prompt import Prompt

Messages = tuple[Message, ...]


class OverflowRecovery:
    """Sends a step's requests, and recovers from a prompt that the server finds too long.

    The window is recorded with the request that overflowed, so that a replay makes the same cuts.
    """

    def __init__(
        self,
        frame: Frame,
        step: StepSpec,
        fit: Callable[[Model], Awaitable[Prompt]],
        report: Callable[[Prompt, Model], None],
    ) -> None:
        """`fit` builds the latest prompt again, within `window`. `report` emits its events."""
        self.window: int | None = None
        self.has_cut = False
        self.sent: Messages = ()
        """The messages of the latest request."""
        self._frame = frame
        self._step = step
        self._fit = fit
        self._report = report

    async def complete(self, request: ModelRequest, messages: Messages, **parameters: Any) -> Reply:
        self.sent = messages
        while known := self._known_window(request, parameters):
            if not await self._refit(request, known, parameters):
                break
        try:
            return await request.complete(self.sent, raises_overflow=True, **parameters)
        except ContextOverflowError as error:
            count = partial(backend_for(request.model.name).count_prompt, request.model, self.sent)
            window = reported_window(error, await engine_threads.run(count))
            if window and await self._refit(request, window, parameters):
                remember_window(request.model, window)
            else:
                request.call.fall_back(error)
        return await request.complete(self.sent, **parameters)

    def _known_window(
        self, request: ModelRequest, parameters: dict[str, Any]
    ) -> ReportedWindow | None:
        frame = self._frame
        if frame.run.past is None:
            return None if self.window else remembered_window(request.model)
        noted = frame.run.past.window(
            frame.stream.path_of(self._step.id), request.digest(self.sent, parameters)
        )
        return ReportedWindow(noted.tokens, noted.usable) if noted else None

    async def _refit(
        self, request: ModelRequest, window: ReportedWindow, parameters: dict[str, Any]
    ) -> bool:
        """Use the window from now on. Return whether that made the prompt shorter."""
        before, self.window = self.window, window.usable
        try:
            prompt = await self._fit(request.model)
        except Overflow:
            prompt, self.window = None, before
        # A refit that failed is recorded too, since it may have shortened a tool loop's transcript.
        stream, is_shorter = self._frame.stream, bool(prompt and prompt.messages != self.sent)
        noted = WindowReported(
            stream.now(), stream.path_of(self._step.id), window.tokens, window.usable, is_shorter
        )
        stream.record(noted, request.digest(self.sent, parameters))
        if prompt and is_shorter:
            stream.notice(
                f"the server of {request.model.name} takes only {window.tokens:,} tokens, so the "
                "prompt was cut to fit; set its `window` in the flow or in config.yaml",
                once=True,
            )
            self.sent, self.has_cut = prompt.messages, True
            self._report(prompt, request.model)
        return is_shorter
