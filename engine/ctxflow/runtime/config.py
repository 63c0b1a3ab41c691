"""What a run is asked to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ctxflow.journal.past import Past
from ctxflow.models.resolver import ModelResolver
from ctxflow.plugins.hook import Hook
from ctxflow.runtime.event_stream import Listener
from ctxflow.tools.approvals import Approve

if TYPE_CHECKING:
    from ctxflow.cache.batch_slots import SharedSlots
    from ctxflow.library.catalog import Shelf
    from ctxflow.memory.snapshot import Instance
    from ctxflow.models.rate_limits import RateLimits
    from ctxflow.store.types import Turn


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """A run's checked inputs and options."""

    inputs: Mapping[str, Any]
    secrets: Mapping[str, str]
    resolver: ModelResolver
    user: str
    session: str | None
    dry_run: bool
    listener: Listener | None
    client: str | None = None
    instance: "Instance | None" = None
    """The user's context as of the run's start, if the flow is known to use it."""
    background: bool = False
    """Nobody is waiting for this run."""
    shelves: Mapping[tuple[Path, ...], "Shelf"] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    allow: frozenset[str] = frozenset()
    approve: Approve | None = None
    hooks: Sequence[Hook] = ()
    run_id: str | None = None
    origin: str | None = None
    """The id that templates see, if it is not the run's own."""
    now: datetime | None = None
    past: Past | None = None
    caches_replies: bool = False
    history: Sequence["Turn"] = ()
    rate_limits: "RateLimits | None" = None
    shared: "SharedSlots | None" = None

    @property
    def is_rehearsed(self) -> bool:
        """A replay or a test, which keeps away from the cache and saves nothing."""
        return bool(self.past and not self.past.is_live)
