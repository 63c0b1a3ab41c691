"""Replays a recorded run, which is then the only source of slots, tool results and replies."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ctxflow import events
from ctxflow.data.messages import Reply
from ctxflow.errors import CtxflowError
from ctxflow.events.result import UNFINISHED
from ctxflow.journal.entries import AnswerGiven, CheckRan, WindowReported
from ctxflow.journal.past import NO_SUMMARY, Past, ToolRequest, answer_in
from ctxflow.journal.reader import Attempt
from ctxflow.language.spec import ReadOptions

_UNFINISHED = (None, *UNFINISHED)


class ReplayedPast(Past):
    """The `Past` of a replay. With `asks_models`, models are called for new replies."""

    def __init__(self, attempt: Attempt, *, asks_models: bool) -> None:
        self.error = (
            f"the recorded run ended here: {attempt.ended.error or 'it was waiting for an answer'}"
        )
        self.attachments = attempt.attachments()
        self._attempt = attempt
        self._asks_models = asks_models
        self._events: dict[tuple[str, str, type], list[Any]] = defaultdict(list)
        self._tools: dict[str, list[events.ToolFinished]] = defaultdict(list)
        self._summaries: dict[tuple[str, str], Reply] = {}
        self._offered = {}
        self._answers = {e.node: answer_in(e) for e in attempt.events_of(events.QuestionAnswered)}
        self._requested: dict[str, set[str]] = defaultdict(set)
        self.is_masked = any(entry.is_masked for entry in attempt.entries)
        for entry in attempt.entries:
            match event := entry.event:
                case events.ModelReplied() | events.NodeFinished() | CheckRan() | WindowReported():
                    self._events[event.node, entry.key, type(event)].append(event)
                case events.BackgroundCallEnded(reply=Reply() as reply):
                    self._summaries[event.node, entry.key] = reply
                case events.ModelCalled():
                    self._requested[event.node].add(entry.key)
                case events.ToolFinished():
                    self._tools[event.node].append(replace(event, changed=()))
                case events.PromptBuilt(purpose="own"):
                    self._offered[event.node] = event.tools

    def _status(self, node: str) -> str | None:
        return self._attempt.finished[node].status if node in self._attempt.finished else None

    def found(
        self, reader: str, phase: str, source: str, path: str, read_options: ReadOptions
    ) -> str | None:
        """Return the recorded status. A reader that is not in the record waits for the source."""
        return self._attempt.views.get((reader, phase), {}).get(source, "filled")

    def was_unfinished(self, node: str) -> bool:
        goes_further = self._asks_models and self._attempt.ended.status != "done"
        return (
            not goes_further and node in self._attempt.nodes and self._status(node) in _UNFINISHED
        )

    def slot(self, node: str, key: str, files: Sequence[str]) -> events.NodeFinished | None:
        if node not in self._attempt.nodes:
            raise CtxflowError("the recorded run did not have it, and a replay calls no producer")
        return self._attempt.finished.get(node) or events.NodeFinished(0.0, node, "late")

    def step(self, node: str, key: str) -> events.NodeFinished | None:
        recorded = [] if self._asks_models else self._events[node, key, events.NodeFinished]
        return next((each for each in recorded if each.cached), None)

    def expects(self, node: str) -> bool:
        return not self._asks_models

    def reply(self, node: str, key: str) -> Reply | None:
        if self._asks_models:
            return None
        if recorded := self._events[node, key, events.ModelReplied]:
            return _free(recorded.pop(0).reply)
        if self._status(node) == "failed" and key in (self._requested[node] or [key]):
            raise CtxflowError(self._attempt.finished[node].error)
        raise CtxflowError(
            "the record has no reply to this request, so the flow or a template has changed; "
            "add --model to have a model answer it"
        )

    def summary(self, node: str, key: str) -> Reply | None:
        return None if self._asks_models else _free(self._summaries.get((node, key), NO_SUMMARY))

    def window(self, node: str, key: str) -> WindowReported | None:
        return next(iter(self._events[node, key, WindowReported]), None)

    def findings(self, node: str, key: str) -> tuple[str, ...] | None:
        recorded = self._events[node, key, CheckRan]
        if recorded or self._asks_models:
            return recorded[-1].findings if recorded else None
        failed = self._status(node) == "failed" and self._attempt.finished[node].error
        raise CtxflowError(failed or "the record lacks this check; add --model to have it run")

    def offered(self, node: str) -> tuple[Mapping[str, Any], ...] | None:
        return self._offered.get(node, ())

    def tool(self, node: str, request: ToolRequest) -> events.ToolFinished | None:
        recorded = self._tools[node]
        if request.call_id is None or self._asks_models:
            found = [
                e for e in recorded if (e.tool, e.arguments) == (request.name, request.arguments)
            ]
            found = found if request.call_id else found[-1:]
        else:
            found = [each for each in recorded if each.call_id == request.call_id]
        if len(found) > 1:  # A later call with the same arguments may have given another result.
            recorded.remove(found[0])
        if found:
            return found[0]
        error = "a replay runs no tool, and the record has no result for this call"
        return events.ToolFinished(0.0, node, "", request.name, {}, None, error)

    def answer(self, question: events.QuestionAsked) -> AnswerGiven | None:
        """Return the step's answer, even if another model's reply has changed the question."""
        if answer := self._answers.get(question.node):
            return answer
        failed = self._status(question.node) == "failed" and self._attempt.finished[question.node]
        raise CtxflowError(
            failed.error if failed else "the record has no answer to it, and a replay asks nobody"
        )


def _free(reply: Reply) -> Reply:
    """Return a recorded reply without its usage, since a replay spends nothing."""
    return replace(
        reply,
        input_tokens=0,
        cached_input_tokens=0,
        cache_write_tokens=0,
        output_tokens=0,
        reasoning_tokens=0,
        cost_usd=0.0,
    )
