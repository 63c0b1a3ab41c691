"""A flow, as its file declares it."""

import math
import random
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jsonschema.protocols import Validator

from ctxflow.data.values import describe
from ctxflow.errors.diagnostics import Position, suggest
from ctxflow.language.input_types import convert_input
from ctxflow.plugins.hook import Hook
from ctxflow.plugins.producer import Producer
from ctxflow.plugins.tool import Tool
from ctxflow.templates.template import Reference, Template, references_in

OUTPUT = "output"
ECHO = "echo"
REPLY_FIELDS = ("text", "code", "blocks", "data")
REGEX_ERRORS = (re.error, OverflowError, RecursionError, ValueError)
"""Everything that `re.compile` raises for a user's bad pattern."""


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
    choices: tuple[Any, ...] = ()

    def convert(self, value: object, folder: Path) -> Any:
        """Raises ValueError with the rest of a sentence that begins with the input's name."""
        converted = convert_input(value, self.type, folder)
        if self.choices and converted not in self.choices:
            fix = suggest(str(converted), map(str, self.choices)) or "see its `enum`"
            raise ValueError(f"cannot be {describe(converted)}; {fix}")
        return converted


@dataclass(frozen=True, slots=True)
class ModelSpec:
    model: str | None = None
    api_base: str | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    concurrency: int | None = None
    fallbacks: tuple[Name, ...] = ()
    window: int | None = None
    headers: Mapping[str, Any] = field(default_factory=dict)
    """Texts, or templates that read secrets."""
    transport: str | None = None


def merge_parameters(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Combine model settings, the last layer winning. `params` are combined key by key."""
    merged = {key: value for layer in layers for key, value in layer.items()}
    if "params" in merged:
        merged["params"] = {k: v for layer in layers for k, v in layer.get("params", {}).items()}
    return merged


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
    source: "SlotSpec | None" = None
    """Where the turns are kept, if the flow's runs are not to save them."""

    def expiry(self, now: float) -> float | None:
        """Rounded up, so that turns expire in batches: each costs the session its summary."""
        if self.retention is None:
            return None
        grain = min(self.retention / 10, 86400)
        return math.ceil((now + self.retention) / grain) * grain


@dataclass(frozen=True, slots=True)
class PublishSpec:
    name: Name
    field: str | None
    """None for a slot's value, or a step's text."""
    public: bool
    for_session_only: bool


@dataclass(frozen=True, slots=True)
class RunLimits:
    seconds: float | None
    tokens: int | None
    cost: float | None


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
class ReadOptions:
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
    read_options: ReadOptions = ReadOptions()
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
class TaskSpec(NodeSpec):
    """A slot or a step."""

    timeout: float
    retry: Retry
    cache: CachePolicy | None
    publish: PublishSpec | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class SlotSpec(TaskSpec):
    producer: Producer | None
    arguments: Mapping[str, Any]
    value: Any = None
    lazy: bool = False
    max_tokens: int | None = None
    counted_by: str = "default"
    """The model of the first step that reads it."""

    @property
    def takes_context(self) -> bool:
        return bool(self.producer and self.producer.signature.context_name)

    def body_references(self) -> Iterator[Reference]:
        return references_in([self.arguments, self.value])


@dataclass(frozen=True, slots=True)
class TemplateUse:
    """A template of the library, with the values for its variables."""

    id: Name
    arguments: Mapping[str, Any]
    places: Mapping[str, Position]
    max_length: int | None


@dataclass(frozen=True, slots=True)
class MessageSpec:
    role: str | None
    """None if `content` is an expression that gives a history."""
    content: Template | TemplateUse


@dataclass(frozen=True, slots=True)
class RegexCheck:
    pattern: re.Pattern[str]
    must_match: bool
    message: str | None


@dataclass(frozen=True, slots=True)
class SyntaxCheck:
    language: str | None
    """None for each block in the language of its fence."""


@dataclass(frozen=True, slots=True)
class PluginCheck:
    producer: Producer
    arguments: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class JudgeCheck:
    rubric: Template
    model: Name


Check = RegexCheck | SyntaxCheck | PluginCheck | JudgeCheck


@dataclass(frozen=True, slots=True, eq=False)
class McpServerSpec:
    name: str
    command: tuple[str, ...]
    url: str | None
    values: Mapping[str, Any]
    """The command's environment, or the requests' headers."""
    folder: Path
    timeout: float


@dataclass(frozen=True, slots=True)
class ToolRef:
    """A plugin's tool, one of a server's, or all of a server's."""

    name: Name
    tool: Tool | None
    server: McpServerSpec | None
    name_at_server: str | None
    arguments: Mapping[str, Any]
    """Those that the flow gives, and not the model."""


@dataclass(frozen=True, slots=True, kw_only=True)
class StepSpec(TaskSpec):
    """A step that calls a model."""

    model: Name
    parameters: Mapping[str, Any]
    messages: tuple[MessageSpec, ...]
    window: int | None
    schema: Validator | None
    checks: tuple[Check, ...]
    repairs: int
    tools: tuple[ToolRef, ...]
    max_rounds: int
    max_result_tokens: int
    join_late: bool

    @property
    def is_checked(self) -> bool:
        return bool(self.schema or self.checks)

    def body_references(self) -> Iterator[Reference]:
        for part in (*(message.content for message in self.messages), *self.checks, *self.tools):
            if isinstance(part, TemplateUse | PluginCheck | ToolRef):
                yield from references_in(part.arguments)
            else:
                yield from references_in(part.rubric if isinstance(part, JudgeCheck) else part)


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolStepSpec(TaskSpec):
    """A step that calls a tool, with no model."""

    call: ToolRef

    def body_references(self) -> Iterator[Reference]:
        return references_in(self.call.arguments)


@dataclass(frozen=True, slots=True, kw_only=True)
class BlockSpec(TaskSpec):
    """A step that runs other nodes. `body_references` leaves out theirs."""

    body: "FlowSpec"


@dataclass(frozen=True, slots=True, kw_only=True)
class ForEachSpec(BlockSpec):
    """Its body has one step, of the same name."""

    items: Any
    """An expression, or a list that may hold templates."""
    concurrency: int
    on_error: str

    def body_references(self) -> Iterator[Reference]:
        return references_in(self.items)


@dataclass(frozen=True, slots=True, kw_only=True)
class RepeatSpec(BlockSpec):
    """Its body's output is a mapping that holds `until`, if it has one."""

    most: int
    keeps_at_most: bool

    def body_references(self) -> Iterator[Reference]:
        return iter(())


@dataclass(frozen=True, slots=True, kw_only=True)
class SubFlowSpec(BlockSpec):
    path: Name
    is_readable: bool
    arguments: Mapping[str, Any]
    places: Mapping[str, Position]

    def body_references(self) -> Iterator[Reference]:
        return references_in(self.arguments)


Step = StepSpec | ToolStepSpec | ForEachSpec | RepeatSpec | SubFlowSpec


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
    file: Path
    workspace: Path
    projects: tuple[Path, ...]
    """The folders of the flows that call it, then its own."""
    secrets: tuple[str, ...]
    inputs: Mapping[str, InputSpec]
    conversation: ConversationSpec | None
    models: Mapping[str, ModelSpec]
    slots: Mapping[str, SlotSpec]
    steps: dict[str, Step]
    output: OutputSpec
    limits: RunLimits | None
    servers: Mapping[str, McpServerSpec]
    hooks: tuple[Hook, ...] = ()
    is_confined: bool = False
    folders: tuple[Path, ...] = ()
    """Those in which a request may choose a path, if it `is_confined`."""

    def expiry(self, now: float) -> float | None:
        """When what the flow saves now is to be deleted."""
        return self.conversation.expiry(now) if self.conversation else None

    @property
    def folder(self) -> Path:
        return self.projects[-1]

    def nodes(self) -> dict[str, NodeSpec]:
        return {node.id: node for node in (*self.slots.values(), *self.steps.values(), self.output)}


def label_of(node_id: str) -> str:
    """A node as messages name it."""
    kind, _, name = node_id.partition(".")
    if kind in ("slots", "steps"):
        return f"{kind[:-1]} `{name}`"
    return "the output" if node_id == OUTPUT else f"`{node_id}`"
