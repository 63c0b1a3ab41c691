"""The dataclasses that describe a flow as its file declares it."""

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
from ctxflow.plugins.registry import Registry
from ctxflow.plugins.tool import Tool
from ctxflow.templates.template import Reference, Template, references_in

OUTPUT = "output"
ECHO = "echo"
REPLY_FIELDS = ("text", "code", "blocks", "data")
REGEX_ERRORS = (re.error, OverflowError, RecursionError, ValueError)
"""Everything that `re.compile` raises for a user's bad pattern."""


@dataclass(frozen=True, slots=True)
class Name:
    """A name from a flow file, with the position at which it was written."""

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
        """Convert a value to this input's type, and check it against the `choices`.

        Raises ValueError with the rest of a sentence that begins with the input's name.
        """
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
    accepts: tuple[str, ...] | None = None
    prefill: bool | None = None
    prompt_cache: bool | None = None


def merge_parameters(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Combine model settings, the last layer winning. `params` are combined key by key."""
    merged = {key: value for layer in layers for key, value in layer.items()}
    if "params" in merged:
        merged["params"] = {k: v for layer in layers for k, v in layer.get("params", {}).items()}
    return merged


@dataclass(frozen=True, slots=True)
class ExtractionSpec:
    """The settings for extracting memories from a user's messages."""

    model: Name
    prompt: str | None


@dataclass(frozen=True, slots=True)
class ConversationSpec:
    input: Name
    output: Name | None
    public: bool
    retention: float | None
    memory: ExtractionSpec | None
    keeps_failed: bool = False
    infers_sessions: bool = False
    source: "SlotSpec | None" = None
    """The slot that supplies the turns, if they are kept elsewhere and runs do not save them."""

    def expiry(self, now: float) -> float | None:
        """Return when a turn that is saved now expires, or None if it never does.

        The time is rounded up so that turns expire in batches, because after each expiry the
        session's summary is written again.
        """
        if self.retention is None:
            return None
        interval = min(self.retention / 10, 86400)
        return math.ceil((now + self.retention) / interval) * interval


@dataclass(frozen=True, slots=True)
class PublishSpec:
    name: Name
    field: str | None
    """The field to publish, or None for a slot's whole value or a step's text."""
    public: bool
    for_session_only: bool


@dataclass(frozen=True, slots=True)
class RunLimits:
    seconds: float | None
    tokens: int | None
    cost: float | None

    @property
    def caps_spending(self) -> bool:
        return bool(self.tokens or self.cost)


@dataclass(frozen=True, slots=True)
class Retry:
    times: int
    delay: float = 0.5
    max_delay: float = 60.0

    def backoff(self, failures: int) -> float:
        """Return the seconds to wait before the next attempt.

        The backoff is exponential, with up to half taken off at random so that callers do not all
        retry at once.
        """
        return min(self.max_delay, self.delay * 2.0 ** (failures - 1)) * random.uniform(0.5, 1)


@dataclass(frozen=True, slots=True)
class CachePolicy:
    ttl: float = math.inf
    stale: float = 0.0
    scope: str = "user"


@dataclass(frozen=True, slots=True)
class ReadOptions:
    """How a reader waits for a slot or step, and what it does without the value."""

    required: bool = True
    wait: float = 0.0
    default: Any = None
    priority: int = 0


@dataclass(frozen=True, slots=True)
class Override:
    """A step's own read options for one slot."""

    at: Position
    changes: Mapping[str, Any]
    """The fields of `ReadOptions` that the step replaces."""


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
        """Yield the references of the node's templates, apart from its `when`."""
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
    tokenizer_model: str = "default"
    """The model whose tokenizer measures the slot: that of the first step that reads it."""

    @property
    def takes_context(self) -> bool:
        return bool(self.producer and self.producer.signature.context_name)

    def body_references(self) -> Iterator[Reference]:
        return references_in([self.arguments, self.value])


@dataclass(frozen=True, slots=True)
class TemplateUse:
    """A use of a library template, with the values for its variables."""

    id: Name
    arguments: Mapping[str, Any]
    positions: Mapping[str, Position]
    max_length: int | None


@dataclass(frozen=True, slots=True)
class MessageSpec:
    role: str | None
    """The message's role, or None if `content` is an expression that gives a history."""
    content: Template | TemplateUse


@dataclass(frozen=True, slots=True)
class RegexCheck:
    pattern: re.Pattern[str]
    must_match: bool
    message: str | None


@dataclass(frozen=True, slots=True)
class SyntaxCheck:
    language: str | None
    """The language to parse, or None to parse each block in the language of its fence."""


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
    """A reference to a plugin's tool, to one tool of an MCP server, or to all of a server's."""

    name: Name
    tool: Tool | None
    server: McpServerSpec | None
    name_at_server: str | None
    arguments: Mapping[str, Any]
    """The arguments that the flow sets, which the model does not choose."""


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
    summarise: bool = True
    repairs_at: Position | None = None
    attach: list[Any] | None = None
    """The files to send, as templates. With None, the step sends none from its history either."""
    relay: bool = False
    caller_system: str = ""
    """The caller's system message, which a relay step is given when it runs."""

    @property
    def is_checked(self) -> bool:
        return bool(self.schema or self.checks)

    @property
    def can_prefill(self) -> bool:
        """Whether its prefix can be sent ahead. A cached reply needs none, and a server's tools
        are known only once the step has connected to it, as a caller's are once it has asked."""
        return not (self.cache or self.relay or any(each.server for each in self.tools))

    def message_references(self) -> Iterator[Reference]:
        for part in (message.content for message in self.messages):
            yield from references_in(part.arguments if isinstance(part, TemplateUse) else part)

    def body_references(self) -> Iterator[Reference]:
        yield from self.message_references()
        yield from references_in(self.attach)
        for part in (*self.checks, *self.tools):
            if isinstance(part, PluginCheck | ToolRef):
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
class AskStepSpec(TaskSpec):
    """A step that asks a person. Its `timeout` is the time that they have to answer."""

    question: Template
    schema: Validator | None
    default: Any
    """The answer once that time has passed, or None if the step then fails."""
    default_at: Position

    def body_references(self) -> Iterator[Reference]:
        return references_in(self.question)


@dataclass(frozen=True, slots=True, kw_only=True)
class BlockSpec(TaskSpec):
    """A step that runs other nodes. `body_references` omits the references of those nodes."""

    body: "FlowSpec"


@dataclass(frozen=True, slots=True, kw_only=True)
class ForEachSpec(BlockSpec):
    """A step that runs once for each item. Its body has a single step, of the same name."""

    items: Any
    """An expression, or a list that may hold templates."""
    concurrency: int
    on_error: str

    def body_references(self) -> Iterator[Reference]:
        return references_in(self.items)


@dataclass(frozen=True, slots=True, kw_only=True)
class RepeatSpec(BlockSpec):
    """A loop. The output of its body is a mapping that holds `until`, if the loop has one."""

    max_rounds: int
    """The maximum number of rounds."""
    keeps_last_round: bool
    """Whether reaching that maximum keeps the last round's result instead of failing."""

    def body_references(self) -> Iterator[Reference]:
        return iter(())


@dataclass(frozen=True, slots=True, kw_only=True)
class SubFlowSpec(BlockSpec):
    path: Name
    is_parsed: bool
    """Whether the sub-flow's file could be parsed. If not, `body` is an empty placeholder."""
    arguments: Mapping[str, Any]
    positions: Mapping[str, Position]

    def body_references(self) -> Iterator[Reference]:
        return references_in(self.arguments)


Step = StepSpec | ToolStepSpec | AskStepSpec | ForEachSpec | RepeatSpec | SubFlowSpec


@dataclass(frozen=True, slots=True, kw_only=True)
class OutputSpec(NodeSpec):
    value: Any
    """Data that may hold templates, or None for the text of the last step that ran."""

    def body_references(self) -> Iterator[Reference]:
        return references_in(self.value)


@dataclass(frozen=True, slots=True)
class FlowSpec:
    name: str
    agent: str
    file: Path
    workspace: Path
    projects: tuple[Path, ...]
    """The folders of the flows that call this one, followed by its own."""
    secrets: tuple[str, ...]
    inputs: Mapping[str, InputSpec]
    conversation: ConversationSpec | None
    models: Mapping[str, ModelSpec]
    slots: Mapping[str, SlotSpec]
    steps: dict[str, Step]
    output: OutputSpec
    limits: RunLimits | None
    servers: Mapping[str, McpServerSpec]
    description: str = ""
    hooks: tuple[Hook, ...] = ()
    registry: Registry = field(default_factory=Registry)
    is_confined: bool = False
    """Whether inputs are untrusted, as when served, and so may not choose any path or host."""
    folders: tuple[Path, ...] = ()
    """The folders in which a request may choose a path, if the flow `is_confined`."""

    def expiry(self, now: float) -> float | None:
        """Return when data that the flow saves now expires, or None if it never does."""
        return self.conversation.expiry(now) if self.conversation else None

    @property
    def folder(self) -> Path:
        return self.projects[-1]

    def nodes(self) -> dict[str, NodeSpec]:
        return {node.id: node for node in (*self.slots.values(), *self.steps.values(), self.output)}


def label_of(node_id: str) -> str:
    """Return a node's name as error messages write it, such as: slot `table`."""
    kind, _, name = node_id.partition(".")
    if kind in ("slots", "steps"):
        return f"{kind[:-1]} `{name}`"
    return "the output" if node_id == OUTPUT else f"`{node_id}`"
