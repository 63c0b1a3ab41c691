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
from ctxflow.models.resolver import Model
from ctxflow.prompts.budget import Overflow
from ctxflow.runtime.model_request import NodeCall
from ctxflow.runtime.nodes.prompt import Prompt
from ctxflow.runtime.run_state import RunState

Messages = tuple[Message, ...]


class OverflowRecovery:
    """The window is recorded with the request that overflowed, so that a replay cuts alike."""

    def __init__(
        self,
        run: RunState,
        step: StepSpec,
        fit: Callable[[Model], Awaitable[Prompt]],
        announce: Callable[[Prompt, Model], None],
    ) -> None:
        """`fit` builds the latest prompt again, within `window`. `announce` puts it on record."""
        self.window: int | None = None
        self.has_cut = False
        self.sent: Messages = ()
        """The messages of the latest request."""
        self._run = run
        self._step = step
        self._fit = fit
        self._announce = announce

    async def complete(self, call: NodeCall, messages: Messages, **parameters: Any) -> Reply:
        self.sent = messages
        while known := self._known_window(call, parameters):
            if not await self._refit(call, known, parameters):
                break
        try:
            return await call.complete(self.sent, raises_overflow=True, **parameters)
        except ContextOverflowError as error:
            window = await engine_threads.run(
                partial(reported_window, error, call.model, self.sent)
            )
            if window and await self._refit(call, window, parameters):
                remember_window(call.model, window)
            else:
                call.fall_back(error)
        return await call.complete(self.sent, **parameters)

    def _known_window(self, call: NodeCall, parameters: dict[str, Any]) -> ReportedWindow | None:
        run = self._run
        if run.past is None:
            return None if self.window else remembered_window(call.model)
        noted = run.past.window(run.stream.place(self._step.id), call.key(self.sent, parameters))
        return ReportedWindow(noted.tokens, noted.usable) if noted else None

    async def _refit(
        self, call: NodeCall, window: ReportedWindow, parameters: dict[str, Any]
    ) -> bool:
        """Use the window from now on. Return whether that made the prompt shorter."""
        before, self.window = self.window, window.usable
        try:
            prompt = await self._fit(call.model)
        except Overflow:
            prompt, self.window = None, before
        # Even a try that failed is recorded, since it may have shortened a tool loop's transcript.
        stream, is_shorter = self._run.stream, bool(prompt and prompt.messages != self.sent)
        noted = WindowReported(
            stream.now(), stream.place(self._step.id), window.tokens, window.usable, is_shorter
        )
        stream.note(noted, call.key(self.sent, parameters))
        if prompt and is_shorter:
            stream.notice(
                f"the server of {call.model.name} takes only {window.tokens:,} tokens, so the "
                "prompt was cut to fit; set its `window` in the flow or in config.yaml",
                once=True,
            )
            self.sent, self.has_cut = prompt.messages, True
            self._announce(prompt, call.model)
        return is_shorter
