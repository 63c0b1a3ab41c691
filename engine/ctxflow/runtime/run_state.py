"""The state that all frames of one run share."""

import asyncio
import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ctxflow.concurrency import clock
from ctxflow.data.masking import Masker, ToolResultMasker, credentials
from ctxflow.data.messages import Message
from ctxflow.data.timezones import read_timezone, time_in
from ctxflow.data.weak import weakly
from ctxflow.journal.entries import RelayReceived
from ctxflow.journal.redaction import Redactor, redactor_for
from ctxflow.library.catalog import TemplateCatalog
from ctxflow.memory.names import DEFAULT_USER
from ctxflow.models.first_calls import FirstCalls
from ctxflow.models.resolver import ModelResolver
from ctxflow.plugins.call import CacheOwner
from ctxflow.plugins.hook import Hook
from ctxflow.runtime.config import RunConfig
from ctxflow.runtime.event_stream import EventStream
from ctxflow.store import attachments
from ctxflow.store.types import Reader, ToolUse, Turn, key_of
from ctxflow.tools.approvals import Approvals
from ctxflow.tools.mcp_servers import McpServers

if TYPE_CHECKING:  # A run that uses no store does not import these.
    from ctxflow.memory.given_summaries import GivenSummaries
    from ctxflow.memory.snapshot import MemorySnapshot
    from ctxflow.memory.view import StoredMemory
    from ctxflow.runtime.attachments import RunAttachments
    from ctxflow.runtime.questions import Questions

_SUMMARY_SECONDS = 86400.0


class RunState:
    """One run's identity, secrets, approvals and view of the store."""

    def __init__(
        self,
        config: RunConfig,
        resolver: ModelResolver,
        secrets: Mapping[str, str],
        *,
        grants: Collection[str] = (),
        snapshot: "MemorySnapshot | None" = None,
        catalogs: Mapping[tuple[Path, ...], TemplateCatalog] | None = None,
        hooks: Sequence[Hook] = (),
        history: Sequence[Turn] = (),
        retention: float | None = None,
    ) -> None:
        """`history` holds the earlier messages of a run that has no session.

        `retention` is how long the flow keeps what it stores.
        """
        resumption = config.resumption
        self.config = config
        self.id = config.run_id or uuid.uuid4().hex
        self.origin = (resumption and resumption.origin) or self.id
        self.user = config.user or DEFAULT_USER
        self.zone = read_timezone(config.timezone)
        """The user's time zone, if the caller has named it."""
        self.now = (resumption and resumption.now) or time_in(self.zone, clock.now())
        self.past = resumption.past if resumption else None
        recording = resumption and resumption.recording
        self.holds_prefix = recording.last.start.holds_prefix if recording else True
        """Whether prompts are cut in large pieces and marked for caching.

        A run that was recorded without that must build the same prompts again, to find its replies.
        """
        self.secrets = secrets
        self.masker = Masker(secrets.values())
        self.stream = EventStream(config.on_event, self.masker, logs=not config.skips_observers)
        self.catalogs = catalogs or {}
        self.hooks = hooks
        self.first_calls = config.batch.first_calls if config.batch else FirstCalls()
        self.history = history
        self.relay = config.relay
        self.tool_messages: Sequence[Message] = ()
        """The caller's own tool calls and results, which are saved with the turn."""
        self.stopped_at: str | None = None
        """The relay step whose tool calls have gone back to the caller, in place of an answer."""
        self._retention = retention
        self.tool_uses: list[ToolUse] = []
        self.original_paths = resumption.original_paths if resumption else {}
        self._resolver = resolver
        self._asking = asyncio.Lock()
        decide = self.questions.decision if config.approvals_wait else None
        self.approvals = Approvals(
            grants, lambda: resolver.settings.allow, config.approve, self._asking, decide
        )
        self.mcp_servers = McpServers(secrets, self.masker, self.approvals)
        self.opened_snapshot = snapshot
        """The snapshot that was taken as the run began, if the flow is known to use the store."""

    def receive_relay(self) -> None:
        """Record the caller's request, once the journal is open, with its files kept apart."""
        if relay := self.relay:
            if any(each.attachments for each in relay.messages):
                relay = replace(relay, messages=self.attachments.take_from_messages(relay.messages))
            self.relay, self.tool_messages = relay, relay.following
            self.stream.record(RelayReceived(0.0, relay.messages, relay.parameters))

    @cached_property
    def snapshot(self) -> "MemorySnapshot":
        from ctxflow.memory.snapshot import open_snapshot

        return self.opened_snapshot or open_snapshot(Reader(self.user), None)

    @cached_property
    def attachments(self) -> "RunAttachments":
        from ctxflow.runtime.attachments import RunAttachments

        return RunAttachments(self.stream, weakly(self._attachment_contents))

    @cached_property
    def questions(self) -> "Questions":
        from ctxflow.runtime.questions import Questions

        return Questions(self.config, self.stream, self.masker, self.redactor, self._asking)

    @property
    def has_questions(self) -> bool:
        """Whether the run may have asked a question. If not, its events need no search for one."""
        return "questions" in vars(self)

    def _attachment_contents(self, digest: str) -> str | None:
        """Find an attachment in the run's past, its given history or the store."""
        recorded = self.past.attachments.get(digest) if self.past else None
        for each in (recorded, *(each for turn in self.history for each in turn.attachments)):
            if each and each["digest"] == digest:
                return str(each["base64"])
        with self.snapshot.store.reading() as db:
            return attachments.contents(db, self.user, digest)

    def memory(self, agent: str) -> "StoredMemory":
        """Return the user's stored context, as far as this agent may see it."""
        snapshot = replace(self.snapshot, reader=replace(self.snapshot.reader, agent=agent))
        return snapshot.memory(
            self.now,
            self.tool_uses,
            writes=self.config.has_side_effects,
            on_cross_session=self.stream.mark_cross_session,
            given=self.history,
            given_summaries=self._given_summaries(snapshot),
            is_preparing=self.config.background,
            zone=self.zone,
        )

    def _given_summaries(self, snapshot: "MemorySnapshot") -> "GivenSummaries | None":
        if not (self.history and self.config.has_side_effects):
            return None
        from ctxflow.cache.disk import CacheStore
        from ctxflow.memory.given_summaries import GivenSummaries

        cache = CacheStore(self.stream.notice, CacheOwner(key_of(self.user), snapshot.is_current))
        scope = [*map(str, vars(snapshot.reader).values()), repr(self._resolver.identity())]
        seconds = min(self._retention or _SUMMARY_SECONDS, _SUMMARY_SECONDS)
        return GivenSummaries(self.history, cache, scope, seconds)

    def secret_names(self) -> list[str]:
        """List the environment variables that the flow or the user's config marks as secret."""
        return [*self.secrets, *self._resolver.settings.secret_names()]

    @cached_property
    def tool_masker(self) -> ToolResultMasker:
        """The masker for tool results, which may hold any file or command output."""
        return ToolResultMasker({**credentials(self.secret_names()), **self.secrets})

    @cached_property
    def redactor(self) -> Redactor:
        ambient = credentials(self.secret_names()).values()
        return redactor_for((*self.secrets.values(), *ambient))

    def digest(self, *request: object) -> str:
        """Identify a request, so that a resumed run or a replay can find its result again.

        The digest is empty if the run is not recorded and has no past, since nothing reads it.
        """
        return (
            self.redactor.digest(*request, original_paths=self.original_paths)
            if self.needs_digests
            else ""
        )

    @property
    def needs_digests(self) -> bool:
        return self.past is not None or self.stream.journal is not None
