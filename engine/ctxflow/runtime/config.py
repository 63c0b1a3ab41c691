"""The options of one run."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any

from ctxflow.cache.batch_slots import BatchSlots
from ctxflow.data.relay import Relay
from ctxflow.events import QuestionAsked
from ctxflow.journal.entries import AnswerGiven
from ctxflow.journal.past import Past
from ctxflow.models.first_calls import FirstCalls
from ctxflow.models.rate_limits import RateLimits
from ctxflow.models.resolver import ModelResolver
from ctxflow.runtime.event_stream import Listener
from ctxflow.tools.approvals import Approve

if TYPE_CHECKING:
    from ctxflow.journal.reader import Recording

ModelChoice = str | Mapping[str, str] | None
"""A model's name for the alias `default`, or a mapping from aliases to names."""
Ask = Callable[[QuestionAsked, str | None], Any]
"""Takes a question and why the last answer was refused. Returns an answer, or None to wait."""


@dataclass(frozen=True, kw_only=True)
class Resumption:
    """What a resumed run, a replay or a test case starts from."""

    past: Past
    recording: "Recording | None" = None
    """The recorded run. A test case has none."""
    origin: str | None = None
    """The run id that templates see, if it is not the run's own."""
    now: datetime | None = None
    resolver: ModelResolver | None = None
    warnings: Sequence[str] = ()
    answers: Sequence[AnswerGiven] | None = None
    """The new answers to a waiting run, which are stored as the run is claimed."""
    original_paths: Mapping[str, str] = field(default_factory=dict)
    """The path at which the run first read each restored upload, by its path now."""
    remembered: Mapping[str, Any] = field(default_factory=dict)
    """The inputs that the session remembered before the run waited. They may have changed since."""


class ConstantInputs:
    """Finds the inputs that have had the same value in every row so far."""

    def __init__(self) -> None:
        self.names: frozenset[str] = frozenset()
        """These are known once a second row begins, which is often before the first one's call."""
        self._values: dict[str, Any] | None = None

    def add(self, row: Mapping[str, Any]) -> None:
        if self._values is None:
            self._values = dict(row)
        else:
            self._values = {k: v for k, v in self._values.items() if row.get(k) == v}
            self.names = frozenset(self._values)


@dataclass(frozen=True, kw_only=True)
class BatchShared:
    """What the rows of one batch share."""

    rate_limits: RateLimits | None
    slots: BatchSlots = field(default_factory=BatchSlots)
    first_calls: FirstCalls = field(default_factory=FirstCalls)
    inputs: ConstantInputs = field(default_factory=ConstantInputs)


@dataclass(frozen=True, kw_only=True)
class Trial:
    """How a run that is being measured differs from an ordinary one.

    It shares no slot with other rows and ignores its steps' `cache`, so that its times and tokens
    are its own.
    """

    reuses_replies: bool = False
    waits_for_all: bool = False
    """Whether every reader waits for its optional sources, however long they take."""
    keeps_timing: bool = False
    """Whether a reused reply takes as long as it first did, if a later node waits for it."""
    skips_observers: bool = False
    """Whether it calls no hook and logs no notice."""
    without: Collection[str] = ()
    """The slots to skip, by the names that `slot_name` gives."""
    max_tokens: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The caller's options for a run. docs/reference/python.md describes the public ones."""

    inputs: Mapping[str, Any] | None = None
    """The inputs as they were given. The checked values are in `Frame.inputs`."""
    model: ModelChoice = None
    user: str | None = None
    session: str | None = None
    client: str | None = None
    timezone: str | None = None
    dry_run: bool = False
    record: bool = True
    save: bool = True
    prepare: bool = True
    cache: bool = False
    history: Sequence[Mapping[str, Any]] | None = None
    relay: Relay | None = None
    allow: str | Iterable[str] = ()
    approve: Approve | None = None
    approvals_wait: bool = False
    ask: Ask | None = None
    on_event: Listener | None = None

    run_id: str | None = None
    background: bool = False
    """Whether nobody is waiting for this run, so that its model calls can be preempted."""
    resumption: Resumption | None = None
    batch: BatchShared | None = None
    trial: Trial | None = None
    question: object = None
    """JSON data that is the same in each tool round of a relayed question, and in no other run."""

    @property
    def skips_observers(self) -> bool:
        return self.trial is not None and self.trial.skips_observers

    @property
    def reuses_replies(self) -> bool:
        return self.cache or (self.trial is not None and self.trial.reuses_replies)

    @property
    def is_offline(self) -> bool:
        """Whether this is a replay or a test case, which uses no cache and saves nothing."""
        return self.resumption is not None and not self.resumption.past.is_live

    @property
    def has_side_effects(self) -> bool:
        """Whether the run calls hooks, emits traces and saves its results."""
        return not (self.dry_run or self.is_offline)
