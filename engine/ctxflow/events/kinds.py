"""Every event class except `RunFinished`, whose result is built from these events."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ctxflow.data.messages import Message, Reply


@dataclass(frozen=True, slots=True)
class Event:
    at_ms: float
    """Milliseconds since the run began."""


@dataclass(frozen=True, slots=True)
class RunStarted(Event):
    run_id: str
    nodes: tuple[str, ...]
    inputs: Mapping[str, Any]
    user: str
    session: str | None


@dataclass(frozen=True, slots=True)
class NodesAdded(Event):
    """A loop's round, a `for_each` item or a sub-flow has begun, with these nodes."""

    nodes: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class NodeStarted(Event):
    """The node has stopped waiting for its inputs."""

    node: str


@dataclass(frozen=True, slots=True)
class ContextRead(Event):
    """The status in which a node found each slot and step that it reads."""

    node: str
    found: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class SlotCut(Event):
    """A slot was cut to its `max_tokens` (`node` is the slot), or to a step's window."""

    node: str
    slot: str
    tokens_before: int
    tokens_after: int
    kept: str | None
    """A description such as `3 of 40 rows`, or None if the step dropped the slot."""


@dataclass(frozen=True, slots=True)
class ProducerCalled(Event):
    """An attempt to call a producer has begun."""

    node: str
    producer: str


@dataclass(frozen=True, slots=True)
class PromptBuilt(Event):
    """The exact messages for a model. Each segment of them names the values that it came from."""

    node: str
    model: str
    messages: tuple[Message, ...]
    purpose: str = "own"
    """`own` for a step's first call; `tools`, `repair`, `judge` or `plugin` for other calls."""
    tools: tuple[Mapping[str, Any], ...] = ()
    """The tools offered to the model, each with its `name`, `description` and `parameters`."""


@dataclass(frozen=True, slots=True)
class ModelCalled(Event):
    """An attempt to call a model has begun. Discard any text that an earlier attempt streamed."""

    node: str
    model: str
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """The settings, such as `temperature`. The tools and the schema are not included."""


@dataclass(frozen=True, slots=True)
class TextStreamed(Event):
    node: str
    text: str
    is_answer: bool
    """Whether this step's text will be the run's output, unless the reply goes on to call tools."""


@dataclass(frozen=True, slots=True)
class ReasoningStreamed(Event):
    """A piece of the model's reasoning, which is never part of the step's text."""

    node: str
    text: str
    is_answer: bool
    """Whether this step's text will be the run's output, as in `TextStreamed`."""


@dataclass(frozen=True, slots=True)
class ModelReplied(Event):
    node: str
    reply: Reply
    reused: bool = False
    """Whether the reply came from a record, a test's script or the cache instead of a model."""


@dataclass(frozen=True, slots=True)
class ReplyChecked(Event):
    node: str
    text: str
    findings: tuple[str, ...]
    """The problems that the checks found. This is empty if the reply passed."""


@dataclass(frozen=True, slots=True)
class ModelFailed(Event):
    node: str
    model: str
    error: str
    may_be_billed: bool
    """Whether the model may have begun to generate, so that the provider may charge for it."""
    code: str | None = None
    """The provider's objection to the request, if it had one, such as `content_filter`."""


@dataclass(frozen=True, slots=True)
class BackgroundCallEnded(Event):
    """A model call that was made for a step, but beside its own calls, has ended."""

    node: str
    purpose: str
    """`prefill`, or `summary` for the summary of a tool loop's earlier rounds."""
    model: str
    messages: tuple[Message, ...]
    start_ms: float
    reply: Reply | None = None
    """The reply, or None if the call failed or was cancelled."""
    error: str | None = None
    may_be_billed: bool = False
    """Whether the provider may charge for a call that has no reply."""
    reused: bool = False


@dataclass(frozen=True, slots=True)
class ToolCalled(Event):
    """The call has been checked and approved, and the tool begins."""

    node: str
    call_id: str
    tool: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class ToolFinished(Event):
    """A tool call has ended. This is also emitted for a call that was refused and never began."""

    node: str
    call_id: str
    tool: str
    arguments: Mapping[str, Any]
    result: Any
    error: str | None
    changed: tuple[str, ...] = ()
    """The files of the workspace that the tool says it changed."""
    reused: bool = False
    """Whether the result came from a record or a test's script instead of the tool."""


@dataclass(frozen=True, slots=True)
class QuestionAsked(Event):
    """An `ask` step, or a tool call that waits for approval, needs a person's answer."""

    node: str
    id: str
    """It is the same in each attempt at the run, unless what is asked has changed."""
    text: str
    """The question. For an approval, it is the diff, the command or the call's arguments."""
    schema: Mapping[str, Any] | None = None
    default: Any = None
    expires: float | None = None
    """The end of its time limit, in seconds since the epoch."""
    tool: str | None = None
    needs: str | None = None
    """For an approval, the permission that the `tool` needs: `write` or `run`."""


@dataclass(frozen=True, slots=True)
class QuestionAnswered(Event):
    node: str
    id: str
    value: Any
    by: str | None = None
    """The person who answered, if that is known."""
    timed_out: bool = False
    """Whether nobody answered in time, so that the value is the default."""


@dataclass(frozen=True, slots=True)
class NodeFinished(Event):
    node: str
    status: str
    value: Any = None
    error: str | None = None
    cached: bool = False
    reused: bool = False
    """Whether the value came from a record or a test's script."""


@dataclass(frozen=True, slots=True)
class Notice(Event):
    """One line for the user. It is also logged, as a warning of the `ctxflow` logger."""

    message: str


@dataclass(frozen=True, slots=True)
class Downloading(Event):
    name: str
    done_bytes: int
    total_bytes: int
