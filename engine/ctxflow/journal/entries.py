"""Events that only the journal is given."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ctxflow.events import Event


@dataclass(frozen=True, slots=True)
class AttemptStarted(Event):
    """How an attempt at a run was started."""

    file: str
    workspace: str
    hash: str
    shape: Mapping[str, Any]
    client: str | None
    began: float
    now: str
    origin: str
    """The id that templates see, which for a replay is not its own."""
    given: Mapping[str, Any]
    overrides: Mapping[str, str] = field(metadata={"wire_name": "picked"})
    default_model: str = field(metadata={"wire_name": "usual_model"})
    snapshot: tuple[int, ...]
    """The revision and the last turn of the user's context, if the run uses it."""
    confined: bool = False


@dataclass(frozen=True, slots=True)
class RequestDigest(Event):
    """A digest of all that the next event's reply, result or value was asked with."""

    key: str


@dataclass(frozen=True, slots=True)
class OptionalReads(Event):
    """How a node found its optional reads, for its `when`, its body or a later round."""

    reader: str
    phase: str
    found: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class ToolRerun(Event):
    """An edit has caused a tool to run again, which voids what later nodes found before."""

    node: str


@dataclass(frozen=True, slots=True)
class CheckRan(Event):
    node: str
    findings: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class WindowReported(Event):
    """A step takes its server's window from here on. See `models.overflow.ReportedWindow`."""

    node: str
    tokens: int
    usable: int
    replaces_prompt: bool


@dataclass(frozen=True, slots=True)
class AttemptEnded(Event):
    status: str
    output: Any
    error: str | None
