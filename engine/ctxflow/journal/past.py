"""Defines the source of known results that a run uses in place of real calls and timing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from ctxflow import events
from ctxflow.data.messages import Attachment, Reply
from ctxflow.journal.entries import AnswerGiven, WindowReported
from ctxflow.language.spec import ReadOptions

MISSED = ("late", "failed", "cancelled")
"""The statuses of an optional read that got no value."""
NO_SUMMARY = Reply("", "", cost_usd=0.0)
"""Stands for a summary of a tool loop's rounds that the earlier run did not get."""


@dataclass(frozen=True, slots=True)
class ToolRequest:
    """A tool call to look up in a `Past`. `key` is its digest."""

    key: str
    call_id: str | None
    """The id that the model gave the call, or None for a `tool` step."""
    name: str
    arguments: Mapping[str, Any]


def answer_in(event: events.QuestionAnswered) -> AnswerGiven:
    """Return a recorded answer as a `Past` gives it."""
    return AnswerGiven(event.at_ms, event.id, None if event.timed_out else event.value, event.by)


class Past:
    """The results that a resumed run, a replay or a test case already knows.

    This base class knows none. Nodes are named by their paths, and `key` is a request's digest. A
    method returns None if the run must do the work for real.
    """

    is_live = False
    """Whether the run may use the cache, call hooks and save."""
    is_masked = False
    """Whether its replies or results may have a mask in place of a credential."""
    error = "it did not finish"
    """The error to report if a required step never finished in the past."""
    attachments: Mapping[tuple[str, str] | str, Attachment] = MappingProxyType({})
    """The recorded pictures and PDFs, by step and path and also by digest."""

    def found(
        self, reader: str, phase: str, source: str, path: str, read_options: ReadOptions
    ) -> str | None:
        """Return the status in which a reader must find an optional source, which is at `path`."""
        return None

    def was_unfinished(self, node: str) -> bool:
        """Return whether the node never finished, and so must not give a value now."""
        return False

    def slot(self, node: str, key: str, files: Sequence[str]) -> events.NodeFinished | None:
        return None

    def step(self, node: str, key: str) -> events.NodeFinished | None:
        """Return the value of a step that was served from the cache, and so has no reply."""
        return None

    def expects(self, node: str) -> bool:
        """Return whether the step's reply is probably known, so its model need not be loaded."""
        return False

    def reply(self, node: str, key: str) -> Reply | None:
        return None

    def summary(self, node: str, key: str) -> Reply | None:
        """Return the summary of a tool loop's rounds. It has no text if the loop had none."""
        return None

    def window(self, node: str, key: str) -> WindowReported | None:
        """Return the window that the step began to use at this request."""
        return None

    def findings(self, node: str, key: str) -> tuple[str, ...] | None:
        """Return the findings of a plugin's check."""
        return None

    def offered(self, node: str) -> tuple[Mapping[str, Any], ...] | None:
        """Return the tool definitions to send to a step's model, in place of opening its tools."""
        return None

    def tool(self, node: str, request: ToolRequest) -> events.ToolFinished | None:
        return None

    def is_rerun(self, node: str) -> bool:
        """Return whether a tool that the node calls now may invalidate later nodes' results."""
        return False

    def failure(self, node: str) -> str | None:
        """Return the error of a step that the run has already gone on without."""
        return None

    def failed_tries(self, node: str) -> int:
        """Return how many of a step's tries had failed when the run began to wait."""
        return 0

    def answer(self, question: events.QuestionAsked) -> AnswerGiven | None:
        """Return the answer to a question. Its value is None if its time is to run out."""
        return None

    def deadline(self, question_id: str) -> float | None:
        """Return when a question's time limit ends, if an earlier attempt has asked it."""
        return None

    def was_used(self, approval_id: str) -> bool:
        """Return whether a tool has already run on this approval."""
        return False
