"""Defines the events that are written only to the journal."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ctxflow.data.messages import Message
from ctxflow.events import Event


@dataclass(frozen=True, slots=True)
class AttemptStarted(Event):
    """The flow, inputs and options with which an attempt at a run was started."""

    file: str
    workspace: str
    hash: str
    shape: Mapping[str, Any]
    client: str | None
    began: float
    now: str
    origin: str
    """The run id that templates see. For a replay, it is the id of the original run."""
    given: Mapping[str, Any]
    overrides: Mapping[str, str] = field(metadata={"wire_name": "picked"})
    default_model: str = field(metadata={"wire_name": "usual_model"})
    snapshot: tuple[int, ...]
    """The revision and the last turn of the user's context, if the run uses it."""
    confined: bool = False
    timezone: str | None = None
    holds_prefix: bool = False
    """See `RunState.holds_prefix`."""
    is_trial: bool = False
    approvals_wait: bool = False


@dataclass(frozen=True, slots=True)
class RelayReceived(Event):
    """The caller's part of a relay step's request, as in `Relay`."""

    messages: tuple[Message, ...]
    parameters: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class RequestDigest(Event):
    """The digest of the request that the next event's reply, result or value answers."""

    key: str


@dataclass(frozen=True, slots=True)
class OptionalReads(Event):
    """The status of each optional source when a node's `when`, body or later round read it."""

    reader: str
    phase: str
    found: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class ToolRerun(Event):
    """An edit has made a tool run again, which invalidates what later nodes had recorded."""

    node: str


@dataclass(frozen=True, slots=True)
class TryFailed(Event):
    """A loop, a sub-flow or a tool step has failed, and will be tried again from its start."""

    node: str


@dataclass(frozen=True, slots=True)
class CheckRan(Event):
    """The findings of a plugin's check of a reply."""

    node: str
    findings: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class WindowReported(Event):
    """A step now uses the window that its server reported. See `overflow.ReportedWindow`."""

    node: str
    tokens: int
    usable: int
    replaces_prompt: bool


@dataclass(frozen=True, slots=True)
class SummaryMissed(Event):
    """A tool loop has dropped rounds without the summary that it asked for."""

    node: str


@dataclass(frozen=True, slots=True)
class AttachmentRead(Event):
    """The contents of a picture or a PDF. `step` and `path` are empty unless `attach` named it."""

    step: str
    path: str
    attachment: Mapping[str, Any]
    base64: str


@dataclass(frozen=True, slots=True)
class AnswerGiven(Event):
    """A person has answered a waiting run's question. The next attempt uses the answer."""

    id: str
    value: Any
    by: str | None = None


@dataclass(frozen=True, slots=True)
class UploadKept(Event):
    """The contents of a waiting run's uploaded input. `path` is where the run first read it."""

    name: str
    path: str
    base64: str


@dataclass(frozen=True, slots=True)
class HistoryKept(Event):
    """The earlier messages that were given to a waiting run which has no session."""

    value: Any


@dataclass(frozen=True, slots=True)
class AttemptEnded(Event):
    status: str
    output: Any
    error: str | None
