"""A flow, as its file declares it."""

import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ctxflow.diagnostics import Position
from ctxflow.plugins.producer import Producer
from ctxflow.templates.template import Reference, Template, references_in

OUTPUT = "output"
ECHO = "echo"


@dataclass(frozen=True, slots=True)
class Name:
    text: str
    at: Position


@dataclass(frozen=True, slots=True)
class InputSpec:
    type: str
    required: bool
    default: Any
    description: str
    remember: bool = False


@dataclass(frozen=True, slots=True)
class ModelSpec:
    model: str | None = None
    api_base: str | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    concurrency: int | None = None
    fallbacks: tuple[Name, ...] = ()
    window: int | None = None


@dataclass(frozen=True, slots=True)
class ExtractionSpec:
    model: Name
    prompt: str | None


@dataclass(frozen=True, slots=True)
class ConversationSpec:
    input: Name
    output: Name | None
    public: bool
    retention: float | None
    memory: ExtractionSpec | None


@dataclass(frozen=True, slots=True)
class PublishSpec:
    name: Name
    field: str
    public: bool
    for_session_only: bool


@dataclass(frozen=True, slots=True)
class Retry:
    times: int
    delay: float = 0.5
    max_delay: float = 60.0

    def pause(self, failures: int) -> float:
        """Exponential, less up to half at random so that callers do not return together."""
        return min(self.max_delay, self.delay * 2.0 ** (failures - 1)) * random.uniform(0.5, 1)


@dataclass(frozen=True, slots=True)
class CachePolicy:
    ttl: float = math.inf
    stale: float = 0.0
    scope: str = "user"


@dataclass(frozen=True, slots=True)
class Terms:
    """On what terms a slot or step is read."""

    required: bool = True
    wait: float = 0.0
    default: Any = None
    priority: int = 0


@dataclass(frozen=True, slots=True)
class Override:
    at: Position
    changes: Mapping[str, Any]
    """The fields of `Terms` that a step replaces."""


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeSpec:
    id: str
    """`slots.NAME`, `steps.NAME` or `output`."""
    at: Position
    terms: Terms = Terms()
    when: Template | None = None
    needs: tuple[Name, ...] = ()
    overrides: Mapping[str, Override] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.id.partition(".")[2]

    @property
    def label(self) -> str:
        return label_of(self.id)

    def body_references(self) -> Iterator[Reference]:
        raise NotImplementedError

    def references(self) -> Iterator[Reference]:
        yield from references_in(self.when)
        yield from self.body_references()


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkerSpec(NodeSpec):
    """A slot or a step."""

    timeout: float
    retry: Retry
    cache: CachePolicy | None


@dataclass(frozen=True, slots=True, kw_only=True)
class SlotSpec(WorkerSpec):
    producer: Producer | None
    arguments: Mapping[str, Any]
    value: Any = None
    lazy: bool = False
    max_tokens: int | None = None
    counted_by: str = "default"
    """The model of the first step that reads it."""

    def body_references(self) -> Iterator[Reference]:
        return references_in([self.arguments, self.value])


@dataclass(frozen=True, slots=True)
class MessageSpec:
    role: str | None
    """None if `content` is an expression that gives a history."""
    content: Template


@dataclass(frozen=True, slots=True, kw_only=True)
class StepSpec(WorkerSpec):
    model: Name
    parameters: Mapping[str, Any]
    messages: tuple[MessageSpec, ...]
    window: int | None
    publish: PublishSpec | None

    def body_references(self) -> Iterator[Reference]:
        return references_in([message.content for message in self.messages])


@dataclass(frozen=True, slots=True, kw_only=True)
class OutputSpec(NodeSpec):
    value: Any
    """Templates, or None for the text of the last step that ran."""

    def body_references(self) -> Iterator[Reference]:
        return references_in(self.value)


@dataclass(frozen=True, slots=True)
class FlowSpec:
    name: str
    agent: str
    folder: Path
    secrets: tuple[str, ...]
    inputs: Mapping[str, InputSpec]
    conversation: ConversationSpec | None
    models: Mapping[str, ModelSpec]
    slots: Mapping[str, SlotSpec]
    steps: dict[str, StepSpec]
    output: OutputSpec

    def nodes(self) -> dict[str, NodeSpec]:
        return {node.id: node for node in (*self.slots.values(), *self.steps.values(), self.output)}


def label_of(node_id: str) -> str:
    """A node as messages name it."""
    kind, _, name = node_id.partition(".")
    if kind in ("slots", "steps"):
        return f"{kind[:-1]} `{name}`"
    return "the output" if node_id == OUTPUT else f"`{node_id}`"
