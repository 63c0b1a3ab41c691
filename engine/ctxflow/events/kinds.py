"""Every kind of event but `RunFinished`, whose result is worked out from these."""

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
    """A round, an item or a sub-flow begins."""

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
    """Such as `3 of 40 rows`. None if the step went without the slot."""


@dataclass(frozen=True, slots=True)
class ProducerCalled(Event):
    """A try begins."""

    node: str
    producer: str


@dataclass(frozen=True, slots=True)
class PromptBuilt(Event):
    """The exact messages for a model. Each segment of them names the values that it came from."""

    node: str
    model: str
    messages: tuple[Message, ...]
    purpose: str = "own"
    """`tools`, `repair`, `judge` or `plugin` for the calls that follow a step's own."""
    tools: tuple[Mapping[str, Any], ...] = ()
    """Those that the model is offered, each with its `name`, `description` and `parameters`."""


@dataclass(frozen=True, slots=True)
class ModelCalled(Event):
    """A try begins. Any text that an earlier try of this node streamed is void."""

    node: str
    model: str
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """Such as `temperature`; not the tools or the schema."""


@dataclass(frozen=True, slots=True)
class TextStreamed(Event):
    node: str
    text: str
    is_answer: bool
    """This step's text is going to be the run's output, unless the reply goes on to call tools."""


@dataclass(frozen=True, slots=True)
class ReasoningStreamed(Event):
    """A piece of the model's reasoning, which is never part of the step's text."""

    node: str
    text: str
    is_answer: bool
    """This step's text is going to be the run's output, as in `TextStreamed`."""


@dataclass(frozen=True, slots=True)
class ModelReplied(Event):
    node: str
    reply: Reply
    reused: bool = False
    """No model was called: the reply is from a record, a test's script or the cache."""


@dataclass(frozen=True, slots=True)
class ReplyChecked(Event):
    node: str
    text: str
    findings: tuple[str, ...]
    """Empty if it passed."""


@dataclass(frozen=True, slots=True)
class ModelFailed(Event):
    node: str
    model: str
    error: str
    may_be_billed: bool
    """The model may have begun to write."""


@dataclass(frozen=True, slots=True)
class ToolCalled(Event):
    """The call has been checked and approved, and the tool begins."""

    node: str
    call_id: str
    tool: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class ToolFinished(Event):
    """It also comes for a call that was refused, and never began."""

    node: str
    call_id: str
    tool: str
    arguments: Mapping[str, Any]
    result: Any
    error: str | None
    changed: tuple[str, ...] = ()
    """The files of the workspace that the tool says it changed."""
    reused: bool = False
    """The tool did not run: the result is from a record or a test's script."""


@dataclass(frozen=True, slots=True)
class NodeFinished(Event):
    node: str
    status: str
    value: Any = None
    error: str | None = None
    cached: bool = False
    reused: bool = False
    """The value is from a record or a test's script."""


@dataclass(frozen=True, slots=True)
class Notice(Event):
    """One line for the user. It is also logged, as a warning of the `ctxflow` logger."""

    message: str


@dataclass(frozen=True, slots=True)
class Downloading(Event):
    name: str
    done_bytes: int
    total_bytes: int
