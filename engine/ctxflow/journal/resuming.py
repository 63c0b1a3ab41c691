"""The work of a run's earlier attempts that another need not do again."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ctxflow import events
from ctxflow.data.messages import Reply
from ctxflow.journal.entries import CheckRan, ToolRerun, WindowReported
from ctxflow.journal.past import Past, ToolRequest
from ctxflow.journal.reader import Attempt, Entry, Recording
from ctxflow.language.spec import ReadOptions

_Key = tuple[str, str]

_SKIPPED = "the call was cut off when the run stopped, and may or may not have taken effect"


@dataclass
class _Trail:
    """What one node did in one attempt, since it last ran a tool."""

    replies: list[tuple[_Key, Reply]] = field(default_factory=list)
    refusals: list[tuple[_Key, events.ToolFinished]] = field(default_factory=list)
    is_calling: bool = False


class ResumedPast(Past):
    is_live = True

    def __init__(self, recording: Recording, *, skips_cut_off: bool) -> None:
        self.cut_off: dict[_Key, events.ToolCalled] = {}
        self._skips_cut_off = skips_cut_off
        self._replies: dict[_Key, list[Reply]] = defaultdict(list)
        self._tools: dict[_Key, list[events.ToolFinished]] = defaultdict(list)
        self._values: dict[_Key, tuple[events.NodeFinished, float]] = {}
        self._findings: dict[_Key, tuple[str, ...]] = {}
        self._windows: dict[_Key, WindowReported] = {}
        self._views: dict[_Key, tuple[dict[str, str], Any]] = {}
        self._known: set[str] = set()
        self._done: set[str] = set()
        self._relied_on: set[str] = set()
        for attempt in recording.attempts:
            self._take(attempt)
        self._answered = {node for (node, _), kept in self._replies.items() if kept}
        self._answered |= {node for node, _ in self._values}

    def _take(self, attempt: Attempt) -> None:
        trails: dict[str, _Trail] = defaultdict(_Trail)
        seen: set[_Key] = set()
        for entry in attempt.entries:
            if isinstance(entry.event, ToolRerun):
                self._void(entry.event.node, attempt, seen)
            elif node := getattr(entry.event, "node", None):
                seen.add((node, entry.key))
                self._take_call(entry, (node, entry.key), trails[node])
                self._take_value(entry, (node, entry.key), attempt)
        for node, trail in trails.items():
            # If the replies themselves failed it, the same ones would only fail it again.
            is_failed = node in attempt.finished and attempt.finished[node].status == "failed"
            _forget(self._replies, trail.replies if is_failed and not trail.is_calling else [])
            _forget(self._tools, trail.refusals)
        self._take_masked(attempt)
        if attempt.ended.status == "done":
            self.cut_off.clear()
        self._known.update(attempt.nodes)
        self._take_views(attempt)

    def _void(self, redone: str, attempt: Attempt, spared: set[_Key]) -> None:
        for kept in (self._tools, self._values):
            for key in kept.keys() - spared:
                if redone in attempt.upstream(key[0]):
                    del kept[key]

    def _take_masked(self, attempt: Attempt) -> None:
        """A reply that lost a credential is asked for again, if no later call would be lost."""
        kinds = (events.ModelReplied, events.ToolCalled, events.ToolFinished)
        calls = [entry for entry in attempt.entries if isinstance(entry.event, kinds)]
        if calls and calls[-1].is_masked and isinstance(last := calls[-1].event, kinds[0]):
            _forget(self._replies, [((last.node, calls.pop().key), last.reply)])
        self.is_masked |= any(entry.is_masked for entry in calls)

    def _take_call(self, entry: Entry, key: _Key, trail: _Trail) -> None:
        match event := entry.event:
            case events.PromptBuilt():
                trail.is_calling = True
            case events.ModelReplied(reply=reply):
                self._replies[key] += [] if event.reused else [reply]
                trail.replies.append((key, reply))
                trail.refusals, trail.is_calling = [], False
            case events.ToolCalled():
                self.cut_off[key] = event
                trail.replies = []
            case events.ToolFinished():
                has_begun = self.cut_off.pop(key, None) is not None
                self._tools[key] += [] if event.reused and not has_begun else [event]
                if has_begun or event.reused:
                    trail.replies = []
                else:  # The user may allow it this time, unless the model has been told.
                    trail.refusals.append((key, event))

    def _take_value(self, entry: Entry, key: _Key, attempt: Attempt) -> None:
        match event := entry.event:
            case CheckRan():
                self._findings[key] = event.findings
            case WindowReported():
                self._windows[key] = event
            case events.NodeFinished(status="filled" | "stale" | "done"):
                self._done.add(event.node)
                is_kept = event.cached or event.status != "done"
                if entry.key and is_kept and not (entry.is_masked or event.reused):
                    self._values[key] = event, attempt.start.began + event.at_ms / 1000

    def _take_views(self, attempt: Attempt) -> None:
        """A reader that has nothing to keep is free to see what has arrived since."""
        calls = [key for kept in (self._replies, self._tools) for key in kept if kept[key]]
        calls += [*self.cut_off, *(key for key in self._values if key[0].startswith("steps."))]
        pending = [node for node, _ in calls]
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
        """A file that was repaired since is read again, unless a finished call has had it."""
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
        kept = self._replies.get((node, key))
        return kept.pop(0) if kept else None

    def window(self, node: str, key: str) -> WindowReported | None:
        return self._windows.get((node, key))

    def findings(self, node: str, key: str) -> tuple[str, ...] | None:
        return self._findings.get((node, key))

    def tool(self, node: str, request: ToolRequest) -> events.ToolFinished | None:
        kept, in_loop = self._tools.get((node, request.key), []), request.call_id is not None
        for event in kept:
            if in_loop or event.error is None:
                kept.remove(event)
                return event
        if self._skips_cut_off and (node, request.key) in self.cut_off:
            result, error = (None, _SKIPPED) if in_loop else ("", None)
            return events.ToolFinished(0.0, node, "", request.name, {}, result, error)
        return None

    def is_rerun(self, node: str) -> bool:
        return node in self._done or node not in self._known


def _forget(kept: dict[_Key, list[Any]], unwanted: Sequence[tuple[_Key, Any]]) -> None:
    for key, each in unwanted:
        with suppress(ValueError):
            kept[key].remove(each)
