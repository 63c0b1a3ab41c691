"""The result of a run, built from its events."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any

from ctxflow.data.messages import Reply
from ctxflow.data.values import thaw
from ctxflow.events import kinds

TOKEN_COUNTS = (
    *("input_tokens", "output_tokens"),
    *("cached_input_tokens", "cache_write_tokens", "reasoning_tokens"),
)
UNFINISHED = ("late", "cancelled", "waiting")
"""The statuses of a node that the run ended without."""
_STEP_FIELDS = (
    *("reasoning", "citations", "data", "relayed", "question"),
    *("results", "errors", "rounds", "output", "result"),
)


@dataclass(frozen=True)
class Result:
    run_id: str
    status: str
    """`done`, `failed`, or `waiting` for the answers to its `questions`."""
    output: Any
    error: str | None
    _events: Sequence[kinds.Event] = field(repr=False, compare=False)
    recorded: bool = False

    @property
    def questions(self) -> list[dict[str, Any]]:
        """The questions and approvals that the run is waiting for."""
        is_waiting = self.status == "waiting"
        return [*map(question_report, unanswered(self._events))] if is_waiting else []

    def to_dict(self) -> dict[str, Any]:
        """Return the whole run as JSON data, as `ctxflow run --json` prints it."""
        report = _Report()
        for event in self._events:
            report.add(event)
        return {
            "run_id": self.run_id,
            "status": self.status,
            "output": thaw(self.output),
            "error": self.error,
            "questions": self.questions,
            "slots": report.section("slots."),
            "steps": report.section("steps."),
            "usage": usage_of(report.replies, report.unfinished_calls),
            "changed_files": list(report.changed),
            "notices": report.notices,
        }


class _Report:
    """Accumulates a run's events into the sections of `Result.to_dict`."""

    def __init__(self) -> None:
        self.nodes: dict[str, dict[str, Any]] = {}
        self.replies: list[Reply] = []
        self._replies_of: dict[str, list[Reply]] = {}
        self.unfinished_calls = 0
        self.notices: list[str] = []
        self.changed: dict[str, None] = {}

    def section(self, prefix: str) -> dict[str, Any]:
        named = self.nodes.items()
        return {name.removeprefix(prefix): node for name, node in named if name.startswith(prefix)}

    def add(self, event: kinds.Event) -> None:
        match event:
            case kinds.RunStarted() | kinds.NodesAdded():
                for node in event.nodes:
                    self._add_node(node)
            case kinds.NodeStarted():
                self.nodes[event.node]["start_ms"] = round(event.at_ms, 3)
            case kinds.ContextRead():
                for source, status in event.found.items():
                    kind, _, name = source.partition(".")
                    self.nodes[event.node].setdefault(kind, {})[name] = status
            case kinds.SlotCut():
                cut = {"tokens_before": event.tokens_before, "tokens_after": event.tokens_after}
                name = event.slot.removeprefix("slots.")
                self.nodes[event.node].setdefault("cuts", {})[name] = cut | {"kept": event.kept}
            case kinds.NodeFinished():
                self._finished(event)
            case kinds.Notice():
                self.notices.append(event.message)
            case _:
                self._add_call_event(event)

    def _add_node(self, node: str) -> None:
        """Start a node's report. A retried loop or sub-flow repeats paths, so keep earlier ones."""
        earlier, self.nodes[node] = self.nodes.get(node), _empty_report(node)
        self._replies_of.pop(node, None)
        if earlier:
            self.nodes[node]["earlier_tries"] = [*earlier.pop("earlier_tries", ()), earlier]

    def _add_call_event(self, event: kinds.Event) -> None:
        match event:
            case kinds.PromptBuilt():
                self._prompt_built(event)
            case kinds.ReplyChecked():
                checked = {"text": event.text, "findings": list(event.findings)}
                self.nodes[event.node].setdefault("checked", []).append(checked)
            case kinds.ModelCalled():
                self.unfinished_calls += 1
                self.nodes[event.node]["reused"] = False
            case kinds.ModelFailed(may_be_billed=False):
                self.unfinished_calls -= 1
            case kinds.ModelReplied():
                self._replied(event)
            case kinds.BackgroundCallEnded():
                self._background_call_ended(event)
            case kinds.ToolFinished():
                self.nodes[event.node].setdefault("tool_calls", []).append(tool_report(event))
                self.changed |= dict.fromkeys(event.changed)
                self._note_reuse(event.node, event.reused)

    def _note_reuse(self, node: str, is_reused: bool) -> None:
        """Mark a node as reused only while all of its calls have been reused."""
        self.nodes[node]["reused"] = is_reused and self.nodes[node].get("reused", True)

    def _prompt_built(self, event: kinds.PromptBuilt) -> None:
        node, messages = self.nodes[event.node], event.messages
        call = {
            "model": event.model,
            "messages": [message.to_dict() for message in messages],
            "prompt_length": sum(len(message.content) for message in messages),
            "templates": [asdict(used) for message in messages for used in message.templates],
        }
        if event.purpose == "own":
            if event.tools:
                call["tools"] = thaw(list(event.tools))
            node.update(call)
        else:
            node.setdefault("later_calls", []).append({"purpose": event.purpose, **call})

    def _replied(self, event: kinds.ModelReplied) -> None:
        reply = event.reply
        self._add_usage(event.node, reply)
        if not event.reused:
            self.unfinished_calls -= 1
        self._note_reuse(event.node, event.reused)
        if event.node.startswith("steps."):
            node = self.nodes[event.node]
            call = node["later_calls"][-1] if "later_calls" in node else node
            call.update(model=reply.model, finish_reason=reply.finish_reason)
            if call is not node:
                call["text"] = reply.text

    def _background_call_ended(self, event: kinds.BackgroundCallEnded) -> None:
        call: dict[str, Any] = {"purpose": event.purpose, "model": event.model}
        call |= {"usage": event.reply and usage_of([event.reply]), "error": event.error}
        self.nodes[event.node].setdefault("background_calls", []).append(call)
        self.unfinished_calls += event.may_be_billed
        if event.reply:
            self._add_usage(event.node, event.reply)

    def _add_usage(self, node: str, reply: Reply) -> None:
        self.replies.append(reply)
        if node.startswith("steps."):
            own = self._replies_of.setdefault(node, [])
            own.append(reply)
            self.nodes[node]["usage"] = usage_of(own)

    def _finished(self, event: kinds.NodeFinished) -> None:
        node = self.nodes[event.node]
        node.update(status=event.status, error=event.error, cached=event.cached)
        node["reused"] = event.reused or node.get("reused", False)
        if event.status not in UNFINISHED:
            node["end_ms"] = round(event.at_ms, 3)
        if event.status == "done" and "text" in node:
            node["text"] = str(event.value)
            node.update({k: thaw(v) for k, v in event.value.fields.items() if k in _STEP_FIELDS})


def unanswered(history: Iterable[kinds.Event]) -> list[kinds.QuestionAsked]:
    """Return the questions whose nodes were left waiting."""
    asked: dict[str, kinds.QuestionAsked] = {}  # A node has only one open at a time.
    for event in history:
        match event:
            case kinds.QuestionAsked():
                asked[event.node] = event
            case kinds.QuestionAnswered():
                asked.pop(event.node, None)
            case kinds.NodeFinished() if event.status != "waiting":
                asked.pop(event.node, None)
    return list(asked.values())


def question_report(event: kinds.QuestionAsked) -> dict[str, Any]:
    """Return a question as JSON data."""
    expires = event.expires and datetime.fromtimestamp(event.expires, UTC)
    return {
        "id": event.id,
        "step": event.node.removeprefix("steps."),
        "kind": "approval" if event.needs else "ask",
        "text": event.text,
        "schema": thaw(event.schema),
        "default": thaw(event.default),
        "expires_at": expires.isoformat(timespec="milliseconds") if expires else None,
        "tool": event.tool,
        "needs": event.needs,
    }


def tool_report(event: kinds.ToolFinished) -> dict[str, Any]:
    """Return a finished tool call as JSON data."""
    return {
        "id": event.call_id,
        "tool": event.tool,
        "arguments": thaw(event.arguments),
        "result": thaw(event.result),
        "error": event.error,
    }


def _empty_report(node: str) -> dict[str, Any]:
    blank: dict[str, Any] = {"status": None, "start_ms": None, "end_ms": None}
    return blank | {"text": None, "slots": {}} if node.startswith("steps.") else blank


def usage_of(replies: list[Reply], unfinished_calls: int = 0) -> dict[str, Any]:
    """Add up the tokens and the cost of replies."""
    unpriced = sorted({reply.model for reply in replies if reply.cost_usd is None})
    return {
        **{name: sum(getattr(reply, name) for reply in replies) for name in TOKEN_COUNTS},
        "cost_usd": None
        if unpriced or unfinished_calls
        else round(sum(r.cost_usd or 0.0 for r in replies), 10),
        "unpriced_models": unpriced,
        "unfinished_calls": unfinished_calls,
    }
