"""Gets the answers to a run's questions: from its past, from its caller, or by waiting for them."""

import asyncio
import inspect
import math
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from ctxflow.concurrency import clock
from ctxflow.concurrency.threads import engine_threads
from ctxflow.data.durations import format_duration
from ctxflow.data.masking import MASK, Masker
from ctxflow.errors import CtxflowError, Suspended, ToolError
from ctxflow.events import QuestionAnswered, QuestionAsked
from ctxflow.events.result import unanswered
from ctxflow.journal.past import Past
from ctxflow.journal.redaction import Redactor
from ctxflow.language.spec import AskStepSpec, label_of
from ctxflow.replies.answers import read_answer
from ctxflow.runtime.config import RunConfig
from ctxflow.runtime.event_stream import EventStream
from ctxflow.tools.approvals import Approval

_ID_LENGTH = 12
_MAX_REFUSALS = 20  # A caller's function may give the same wrong answer for ever.
_MIN_EXTENSION_SECONDS = 1.0
_NOT_RECORDED = "the run is not recorded, so it cannot wait for a person"


class Questions:
    """One run's questions. Nodes are named by their paths."""

    def __init__(
        self,
        config: RunConfig,
        stream: EventStream,
        masker: Masker,
        redactor: Redactor,
        asking: asyncio.Lock,
    ) -> None:
        """`asking` is held while the caller is asked, so that they get one question at a time."""
        self._config = config
        self._past = config.resumption.past if config.resumption else Past()
        self._stream = stream
        self._masker = masker
        self._redactor = redactor
        paths = config.resumption.original_paths if config.resumption else None
        self._digest = partial(redactor.digest, original_paths=paths)
        self._asking = asking
        self._used: set[str] = set()
        self._began = clock.now()
        self._unanswerable_since: dict[str, float] = {}

    async def answer(self, node: str, text: str, step: AskStepSpec) -> Any:
        """Return the answer to an `ask` step, or raise Suspended until there is one."""
        schema: Any = step.schema.schema if step.schema else None
        id = self._digest(node, text, schema)[:_ID_LENGTH]
        question = QuestionAsked(0.0, node, id, text, schema, step.default)
        if known := self._past.answer(question):
            self._ask(question)
            return self._take(question, step, known.value, known.by)
        if self._config.trial:
            if step.default is None:
                raise CtxflowError("an evaluation asks nobody; give the step a `default`")
            return self._take(self._ask(question), step, step.default)
        async with self._asking:
            known_deadline, now = self._past.deadline(id), clock.now()
            deadline = known_deadline or now + step.timeout
            question = self._ask(question, None if math.isinf(deadline) else deadline)
            since = self._began if known_deadline and not self._config.ask else now
            left = question.expires and deadline - since
            try:
                if left is not None and left <= 0:
                    raise TimeoutError
                async with asyncio.timeout(left):
                    given = await self._from_caller(question, step)
            except TimeoutError:
                return self._take(question, step, None)
        if given is not None:
            return self._take(question, step, given)
        if not self._stream.journal:
            raise CtxflowError(f"{_NOT_RECORDED}; record it, or run it on a terminal")
        self._unanswerable_since[id] = clock.now() if self._config.ask else since
        raise Suspended

    def before_waiting(self) -> None:
        """Extend the open questions' time limits, and report an answer that went unused.

        A run takes no answer while it works, so that time does not count towards a limit.
        """
        for question in unanswered(self._stream.history):
            lost = clock.now() - self._unanswerable_since.get(question.id, math.inf)
            if question.expires and lost > _MIN_EXTENSION_SECONDS:
                self._ask(question, question.expires + lost)
        given = self._config.resumption.answers if self._config.resumption else None
        taken = {each.id for each in self._stream.history if isinstance(each, QuestionAnswered)}
        if any(each.id not in taken for each in given or ()):
            self._stream.notice("the answer was not used, because its question has changed")

    def _ask(self, question: QuestionAsked, expires: float | None = None) -> QuestionAsked:
        question = replace(question, at_ms=self._stream.now(), expires=expires)
        self._stream.emit(question)
        return question

    async def _from_caller(self, question: QuestionAsked, step: AskStepSpec) -> Any:
        """Call the run's `ask` function until it gives a valid answer, or None."""
        ask, problem = self._config.ask, None
        for _ in range(_MAX_REFUSALS if ask else 0):
            assert ask is not None
            given = await engine_threads.run(partial(ask, question, problem))
            if (given := await given if inspect.isawaitable(given) else given) is None:
                return None
            try:
                return read_answer(given, step.schema, step.default)
            except ValueError as error:
                problem = f"the answer {error}"
        if problem:
            raise CtxflowError(problem)
        return None

    def _take(
        self, question: QuestionAsked, step: AskStepSpec, given: Any, by: str | None = None
    ) -> Any:
        """Check and report an answer. None means that the time has run out."""
        if given is None:
            limit = "time" if math.isinf(step.timeout) else format_duration(step.timeout)
            if step.default is None:
                raise CtxflowError(
                    f"nobody answered in {limit}; raise the `timeout`, or add a `default`"
                )
            label = label_of(question.node)
            self._stream.notice(f"{label} took its default: nobody answered in {limit}")
        try:
            value = self._masker.value(read_answer(given, step.schema, step.default))
        except ValueError as error:
            raise CtxflowError(f"the answer {error}") from None
        now = self._stream.now()
        self._stream.emit(
            QuestionAnswered(now, question.node, question.id, value, by, timed_out=given is None)
        )
        return value

    def decision(self, approval: Approval, call: str, may_wait: bool) -> bool | None:
        """Return whether a person has approved this very call. `call` is its digest.

        If nobody has decided, raise Suspended, or return None unless the run `may_wait`.
        """
        question = QuestionAsked(
            *(0.0, approval.node, self._approval_id(approval, call), approval.detail),
            schema={"type": "boolean"},
            tool=approval.tool,
            needs=approval.needs,
        )
        known = self._past.answer(question) if self._past.is_live else None
        if known:
            self._ask(question)
            now = self._stream.now()
            self._stream.emit(QuestionAnswered(now, approval.node, known.id, known.value, known.by))
            if known.value:
                self._used.add(known.id)
            return known.value is True
        if not may_wait:
            return None
        if not self._stream.journal:
            raise ToolError(f"refused: `{approval.tool}` needs approval, and {_NOT_RECORDED}")
        # An MCP server's command is the flow's own text, so no caller can hide anything in it.
        if approval.call_id is not None and self._redactor.dump(approval.detail)[1]:
            raise ToolError(
                f"refused: an approver would see {MASK} in place of part of this call, which "
                "looks like a credential; write the call without it"
            )
        self._ask(question)
        raise Suspended

    def _approval_id(self, approval: Approval, call: str) -> str:
        """Name an approval by all that the call will do. Each allows it to run once.

        An MCP server starts again in every attempt, so its approval holds for the whole run.
        """
        if approval.call_id is None:
            return self._digest(approval.tool, approval.detail)[:_ID_LENGTH]
        ids = (self._digest(approval.node, call, approval.detail, n)[:_ID_LENGTH] for n in count())
        return next(id for id in ids if not (id in self._used or self._past.was_used(id)))
