"""Collects the work of a run's earlier attempts, so that a resumed run does not repeat it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ctxflow import events
from ctxflow.data.messages import Reply
from ctxflow.journal.entries import (
    AnswerGiven,
    CheckRan,
    SummaryMissed,
    ToolRerun,
    TryFailed,
    WindowReported,
)
from ctxflow.journal.past import NO_SUMMARY, Past, ToolRequest, answer_in
from ctxflow.journal.reader import Attempt, Entry, Recording
from ctxflow.journal.shape import is_inside
from ctxflow.language.spec import ReadOptions

_Key = tuple[str, str]

_SKIPPED = "the call was cut off when the run stopped, and may or may not have taken effect"


@dataclass
class _RecentActivity:
    """The replies and refused tool calls of one node in one attempt, since it last ran a tool."""

    replies: list[tuple[_Key, Reply]] = field(default_factory=list)
    refusals: list[tuple[_Key, events.ToolFinished]] = field(default_factory=list)
    missed_summaries: list[_Key] = field(default_factory=list)
    is_calling: bool = False


class ResumedPast(Past):
    """The `Past` of a resumed run. `cut_off` holds the tool calls that began but never ended."""

    is_live = True

    def __init__(
        self,
        recording: Recording,
        *,
        skips_cut_off: bool,
        is_unchanged: bool = False,
        answers: Sequence[AnswerGiven] = (),
    ) -> None:
        """`is_unchanged` says that the flow and inputs are as recorded. `answers` are new ones."""
        self.cut_off: dict[_Key, events.ToolCalled] = {}
        self._skips_cut_off = skips_cut_off
        self._replies: dict[_Key, list[Reply]] = defaultdict(list)
        self._tools: dict[_Key, list[events.ToolFinished]] = defaultdict(list)
        self._values: dict[_Key, tuple[events.NodeFinished, float]] = {}
        self._findings: dict[_Key, tuple[str, ...]] = {}
        self._summaries: dict[_Key, Reply] = {}
        self._windows: dict[_Key, WindowReported] = {}
        self._views: dict[_Key, tuple[dict[str, str], Any]] = {}
        self._known: set[str] = set()
        self._done: set[str] = set()
        self._relied_on: set[str] = set()
        self._answers = {each.id: each for each in answers}
        self._deadlines: dict[str, float | None] = {}
        self._used: set[str] = set()
        self._failed_tries: Counter[str] = Counter()
        waited = recording.last_waiting
        self._waiting_attempt = waited if is_unchanged else None
        """The waiting attempt that this one continues, and so must agree with."""
        for attempt in recording.attempts:
            self._load(attempt)
            self._load_questions(attempt)
            self.attachments = {**self.attachments, **attempt.attachments()}
        self._answered = {node for (node, _), recorded in self._replies.items() if recorded}
        self._answered |= {node for node, _ in self._values}

    def _load(self, attempt: Attempt) -> None:
        activity: dict[str, _RecentActivity] = defaultdict(_RecentActivity)
        seen: set[_Key] = set()
        for entry in attempt.entries:
            if isinstance(entry.event, ToolRerun):
                self._invalidate_after(entry.event.node, attempt, seen)
            elif isinstance(entry.event, TryFailed):
                self._discard_try(entry.event.node)
            elif node := getattr(entry.event, "node", None):
                seen.add((node, entry.key))
                self._load_call(entry, (node, entry.key), activity[node])
                self._load_value(entry, (node, entry.key), attempt)
        for node, recent in activity.items():
            # If a node failed because of its replies, reusing them would only fail it again.
            is_failed = node in attempt.finished and attempt.finished[node].status == "failed"
            if is_failed and not recent.is_calling:
                _forget(self._replies, recent.replies)
            if attempt.ended.status != "waiting":  # The calls that follow may depend on them.
                _forget(self._tools, recent.refusals)
        self._drop_masked_reply(attempt)
        if attempt.ended.status == "done":
            self.cut_off.clear()
        self._known.update(attempt.nodes)
        self._load_views(attempt)

    def _load_questions(self, attempt: Attempt) -> None:
        self._deadlines |= {e.id: e.expires for e in attempt.events_of(events.QuestionAsked)}
        if attempt.ended.status == "failed":
            self._deadlines.clear()  # Otherwise a question that timed out could never be answered.
            self._failed_tries.clear()
        kinds = (AnswerGiven, events.QuestionAnswered)
        self.is_masked |= any(e.is_masked for e in attempt.entries if isinstance(e.event, kinds))
        self._answers |= {each.id: each for each in attempt.events_of(AnswerGiven)}
        for each in attempt.events_of(events.QuestionAnswered):
            self._answers[each.id] = answer_in(each)
            if each.value is True:
                self._used.add(each.id)

    def _discard_try(self, step: str) -> None:
        """Forget the calls inside a step that began again, since nothing was built on them."""
        recorded: dict[_Key, list[Any]]
        for recorded in (self._replies, self._tools):
            for key in [key for key in recorded if is_inside(key[0], step)]:
                del recorded[key]
        for node in [node for node in self._failed_tries if is_inside(node, step)]:
            del self._failed_tries[node]
        self._failed_tries[step] += 1

    def _invalidate_after(self, rerun: str, attempt: Attempt, spared: set[_Key]) -> None:
        for recorded in (self._tools, self._values):
            for key in recorded.keys() - spared:
                if rerun in attempt.upstream(key[0]):
                    del recorded[key]

    def _drop_masked_reply(self, attempt: Attempt) -> None:
        """Forget a reply in which a credential was masked, unless later work would be lost."""
        kinds = (events.ModelReplied, events.ToolCalled, events.ToolFinished)
        calls = [entry for entry in attempt.entries if isinstance(entry.event, kinds)]
        may_drop = calls and calls[-1].is_masked and not attempt.has_questions
        if may_drop and isinstance(last := calls[-1].event, kinds[0]):
            _forget(self._replies, [((last.node, calls.pop().key), last.reply)])
        self.is_masked |= any(entry.is_masked for entry in calls)

    def _load_call(self, entry: Entry, key: _Key, recent: _RecentActivity) -> None:
        match event := entry.event:
            case events.PromptBuilt():
                recent.is_calling = True
            case events.ModelReplied(reply=reply):
                if not event.reused:
                    self._replies[key].append(reply)
                recent.replies.append((key, reply))
                recent.refusals, recent.is_calling = [], False
                # A summary is asked for again, unless a reply has been built on the lack of it.
                self._summaries |= dict.fromkeys(recent.missed_summaries, NO_SUMMARY)
            case SummaryMissed():
                recent.missed_summaries.append(key)
            case events.ToolCalled():
                self.cut_off[key] = event
                recent.replies = []
            case events.ToolFinished():
                has_begun = self.cut_off.pop(key, None) is not None
                if has_begun or not event.reused:
                    self._tools[key].append(event)
                if has_begun or event.reused:
                    recent.replies = []
                else:
                    # A refusal is forgotten unless the model has answered it: the user may allow
                    # the call this time.
                    recent.refusals.append((key, event))

    def _load_value(self, entry: Entry, key: _Key, attempt: Attempt) -> None:
        match event := entry.event:
            case CheckRan():
                self._findings[key] = event.findings
            case events.BackgroundCallEnded(reply=Reply() as reply):
                self._summaries[key] = reply
            case WindowReported():
                self._windows[key] = event
            case events.NodeFinished(status="filled" | "stale" | "done"):
                self._done.add(event.node)
                is_reusable = event.cached or event.status != "done"
                if entry.key and is_reusable and not (entry.is_masked or event.reused):
                    self._values[key] = event, attempt.start.began + event.at_ms / 1000

    def _load_views(self, attempt: Attempt) -> None:
        """Keep what each reader saw. One with no work to reuse may see what has arrived since."""
        calls = [
            key for recorded in (self._replies, self._tools) for key in recorded if recorded[key]
        ]
        calls += [*self.cut_off, *(key for key in self._values if key[0].startswith("steps."))]
        pending = [node for node, _ in calls]
        pending += (each.node for each in attempt.events_of(events.QuestionAsked))
        relied_on: set[str] = set()
        while pending:
            if (node := pending.pop()) not in relied_on and (shape := attempt.shape(node)):
                relied_on.add(node)
                pending += (attempt.resolve(node, source) for source in shape["reads"])
                pending += filter(None, [attempt.parent(node)])
        self._relied_on |= relied_on
        settled = {n for n, end in attempt.finished.items() if end.status in ("done", "skipped")}
        for (reader, phase), found in attempt.views.items():
            if reader in relied_on or reader in settled or reader.startswith("output"):
                self._views[reader, phase] = found, attempt.shape(reader)["reads"]

    def found(
        self, reader: str, phase: str, source: str, path: str, read_options: ReadOptions
    ) -> str | None:
        found, reads = self._views.get((reader, phase), ({}, {}))
        return (
            found.get(source)
            if reads.get(source) == [read_options.required, read_options.wait]
            else None
        )

    def slot(self, node: str, key: str, files: Sequence[str]) -> events.NodeFinished | None:
        """Return a recorded value, unless its files have changed and no finished call used it."""
        event, made_at = self._values.get((node, key), (None, 0.0))
        for file in () if node in self._relied_on else files:
            with suppress(OSError):
                if Path(file).stat().st_mtime > made_at:
                    return None
        return event

    def step(self, node: str, key: str) -> events.NodeFinished | None:
        return self.slot(node, key, ())

    def expects(self, node: str) -> bool:
        return node in self._answered

    def reply(self, node: str, key: str) -> Reply | None:
        recorded = self._replies.get((node, key))
        return recorded.pop(0) if recorded else None

    def summary(self, node: str, key: str) -> Reply | None:
        return self._summaries.get((node, key))

    def window(self, node: str, key: str) -> WindowReported | None:
        return self._windows.get((node, key))

    def findings(self, node: str, key: str) -> tuple[str, ...] | None:
        return self._findings.get((node, key))

    def tool(self, node: str, request: ToolRequest) -> events.ToolFinished | None:
        recorded, in_loop = self._tools.get((node, request.key), []), request.call_id is not None
        for event in recorded:
            if in_loop or event.error is None:
                recorded.remove(event)
                return event
        if self._skips_cut_off and (node, request.key) in self.cut_off:
            result, error = (None, _SKIPPED) if in_loop else ("", None)
            return events.ToolFinished(0.0, node, "", request.name, {}, result, error)
        return None

    def is_rerun(self, node: str) -> bool:
        return node in self._done or not (node in self._known or self._waiting_attempt)

    def failure(self, node: str) -> str | None:
        end = self._waiting_attempt.finished.get(node) if self._waiting_attempt else None
        return end.error if end and end.status == "failed" and node.startswith("steps.") else None

    def failed_tries(self, node: str) -> int:
        return self._failed_tries[node] if self._waiting_attempt else 0

    def answer(self, question: events.QuestionAsked) -> AnswerGiven | None:
        return self._answers.get(question.id)

    def deadline(self, question_id: str) -> float | None:
        return self._deadlines.get(question_id)

    def was_used(self, approval_id: str) -> bool:
        return approval_id in self._used


def _forget(recorded: dict[_Key, list[Any]], unwanted: Sequence[tuple[_Key, Any]]) -> None:
    for key, each in unwanted:
        with suppress(ValueError):
            recorded[key].remove(each)
