"""What the nodes of one run share."""

import asyncio
import uuid
from collections.abc import Collection, Hashable, Mapping
from copy import copy
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ctxflow import events
from ctxflow.data.masking import MASK, Masker, NamingMasker, credentials
from ctxflow.data.values import pack
from ctxflow.errors import CtxflowError
from ctxflow.graph.dag import Dag
from ctxflow.journal.entries import Viewed
from ctxflow.journal.past import MISSED
from ctxflow.journal.redaction import Redactor, redactor_for
from ctxflow.language.spec import (
    OUTPUT,
    BlockSpec,
    CallSpec,
    ForEachSpec,
    NodeSpec,
    RunLimits,
    Terms,
    WorkerSpec,
    label_of,
)
from ctxflow.runtime.config import Request
from ctxflow.runtime.effects import Effects
from ctxflow.runtime.event_stream import EventStream
from ctxflow.runtime.usage_limits import Meter
from ctxflow.runtime.views import BODY, WHEN, View, status_of
from ctxflow.scheduler.plan import DONE, State
from ctxflow.scheduler.scheduler import Scheduler
from ctxflow.templates.template import Scope
from ctxflow.tools.approvals import Approvals

if TYPE_CHECKING:
    from ctxflow.cache.cached import Cached
    from ctxflow.memory.snapshot import Instance
    from ctxflow.memory.view import StoredMemory
    from ctxflow.plugins.call import CacheOwner
    from ctxflow.prompts.budget import Cut
    from ctxflow.store.types import ToolUse
    from ctxflow.tools.mcp_servers import Servers


class RunState:
    """Each round, item and sub-flow has a copy, with the parts that are its own replaced."""

    scheduler: Scheduler

    def __init__(self, dag: Dag, request: Request, effects: Effects) -> None:
        self.id = request.run_id or uuid.uuid4().hex
        self.past = request.past
        self.dag = dag
        self.flow = dag.flow
        self.request = request
        self.effects = effects
        self.masker = Masker(request.secrets.values())
        self.stream = EventStream(request.listener, self.masker)
        run = {"id": request.origin or self.id, "user": request.user, "session": request.session}
        self._run_fields = {**run, "client": request.client}
        self.now = request.now or datetime.fromtimestamp(effects.now()).astimezone()
        self._names: dict[str, Any] = {
            "inputs": request.inputs,
            "secrets": request.secrets,
            "run": {**self._run_fields, "agent": self.flow.agent},
            "now": self.now,
        }
        self.caller: RunState | None = None
        self.meters: tuple[Meter, ...] = ()
        self.tool_uses: list[ToolUse] = []
        self.approvals = Approvals(
            request.allow, lambda: request.resolver.settings.allow, request.approve
        )
        self._root = self
        self._servers: Servers | None = None
        self._start_afresh(self.flow.limits)

    def _start_afresh(self, limits: RunLimits | None) -> None:
        self.meter = limits and Meter(limits, self._abort, self.stream.notice)
        self.meters += (self.meter,) if self.meter else ()
        self._bare_view = View(Scope(self._names), {})
        self.abort_reason: str | None = None
        self.excuses: list[str] = []
        self.to_save: list[tuple[RunState, Any]] = []
        """The inner frames that are done and have something to store, with their outputs."""
        self.keys: dict[str, str] = {}
        """By node, a digest of what its value was asked with."""
        self.redone: set[str] = set()
        self._awaited: dict[str, asyncio.Event] = {}

    def inside(self, step: BlockSpec, instance: str, names: Mapping[str, Any]) -> "RunState":
        """For one round or item of a step. `names` are what its templates see besides."""
        inner = copy(self)
        inner.caller, inner.dag, inner.flow = self, self.dag.inner[step.id], step.body
        inner.stream = self.stream.within(step.id, instance, is_item=isinstance(step, ForEachSpec))
        inner._names = {**self._names, **names}
        inner._start_afresh(step.body.limits if isinstance(step, CallSpec) else None)
        return inner

    def calling(self, step: CallSpec, inputs: Mapping[str, Any]) -> "RunState":
        """For a sub-flow, which shares the run's id, user and session, and no values."""
        inner, agent = self.inside(step, "", {}), step.body.agent
        resolver = self.request.resolver.within(step.body.models)
        inner.request = replace(self.request, inputs=inputs, resolver=resolver)
        shared = {name: self._names[name] for name in ("secrets", "now")}
        inner._names = {**shared, "inputs": inputs, "run": {**self._run_fields, "agent": agent}}
        inner._bare_view = View(Scope(inner._names), {})
        return inner

    def owner(self, node_id: str) -> "RunState":
        """The frame that has the node: this one, or one around a loop."""
        if node_id in self.dag.nodes or self.caller is None:
            return self
        return self.caller.owner(node_id)

    async def until_settled(self, node_id: str) -> None:
        if node_id not in self.scheduler.outcomes:
            await self._awaited.setdefault(node_id, asyncio.Event()).wait()

    def announce_settled(self, node_id: str) -> None:
        if event := self._awaited.pop(node_id, None):
            event.set()

    @property
    def saves(self) -> bool:
        nodes = (*self.flow.slots.values(), *self.flow.steps.values())
        return bool(self.flow.conversation and not self.dag.outer) or any(n.publish for n in nodes)

    def _abort(self, reason: str, at_once: bool) -> None:
        if OUTPUT not in self.scheduler.outcomes:
            if not self.scheduler.fatal:
                self.abort_reason = reason
            self.scheduler.halt(at_once=at_once)

    def status(self, node_id: str) -> str:
        return status_of(node_id, self.owner(node_id).scheduler.outcomes.get(node_id))

    def error_of(self, node_id: str) -> str | None:
        outcome = self.owner(node_id).scheduler.outcomes[node_id]
        if outcome.state is State.DONE:
            return outcome.value.error  # type: ignore[no-any-return]
        if outcome.state is not State.FAILED:
            return None
        if outcome.cause:
            return f"it requires {label_of(outcome.cause)}, which failed"
        return self.describe(outcome.error)

    def describe(self, error: BaseException | None) -> str:
        plain = isinstance(error, CtxflowError)
        return self.masker.error(str(error) if plain else f"{type(error).__name__}: {error}")

    def view(
        self, reader: NodeSpec, phase: str = BODY, only: Collection[str] | None = None
    ) -> View:
        """Of what the reader's `when` reads, or else its body."""
        both = self.dag.reads[reader.id]
        if not (reads := both.condition if phase == WHEN else both.body):
            return self._bare_view
        groups: dict[str, dict[str, Any]] = {"slots": {}, "steps": {}}
        found, absent, optional = {}, set(), list[str]()
        for source, terms in reads.items():
            if only is not None and source not in only:
                continue
            kind, _, name = source.partition(".")
            outcome = self.owner(source).scheduler.outcomes.get(source)
            found[source] = status_of(source, outcome)
            if not terms.required:
                optional.append(source)
            if self.past and (missed := self._missed(reader, phase, source, terms)):
                found[source], outcome = missed, None
            if outcome and outcome.state is DONE:
                groups[kind][name] = outcome.value.value
            else:
                groups[kind][name] = terms.default
                absent.add(source)
        scope = Scope({**self._names, **groups}, frozenset(absent))
        return View(scope, found, phase, tuple(optional))

    def _missed(self, reader: NodeSpec, phase: str, source: str, terms: Terms) -> str | None:
        if terms.required and self.status(source) in ("late", "cancelled"):
            raise CtxflowError(f"it requires {label_of(source)}, which never arrived")
        status = self.pin(reader.id, phase, source, terms)
        return status if status in MISSED else None

    def pin(self, reader: str, phase: str, source: str, terms: Terms) -> str | None:
        """The status in which the past has the reader find an optional source."""
        if self.past is None or terms.required:
            return None
        path = self.owner(source).stream.place(source)
        return self.past.found(self.stream.place(reader), phase, source, path, terms)

    def note_view(self, reader: NodeSpec, view: View) -> None:
        if view.optional:
            found = {source: view.found[source] for source in view.optional}
            place = self.stream.place(reader.id)
            self.stream.note(Viewed(self.stream.now(), place, view.phase, found))

    def commit(self, reader: NodeSpec, view: View) -> None:
        """Record that `reader` used this view, and say what it went without."""
        if not view.found:
            return
        self.note_view(reader, view)
        self.stream.emit(events.ContextRead(self.stream.now(), reader.id, view.found))
        for source in sorted(view.scope.absent):
            self.went_without(reader, source, view.found[source])

    def went_without(self, reader: NodeSpec, source: str, status: str) -> None:
        if status == "failed":
            is_known = self.status(source) == "failed"
            why = f"it failed: {self.error_of(source)}" if is_known else "it had failed"
        elif status == "skipped":
            if source.startswith("steps."):
                return  # An untaken branch is no loss.
            key = "needs" if self.owner(source).scheduler.outcomes[source].cause else "when"
            why = f"it was skipped by its `{key}`"
        elif status == "dropped":
            why = "there is no room for it in the model's window"
        else:
            why = "it was late; a longer `wait` would give it time"
        self.stream.notice(f"{reader.label} went without {label_of(source)}: {why}")

    def report_cut(self, node: NodeSpec, cut: "Cut") -> None:
        sizes = cut.tokens_before, cut.tokens_after
        self.stream.emit(events.SlotCut(self.stream.now(), node.id, cut.slot, *sizes, cut.kept))
        if cut.kept and not self.request.background:
            limit = "its `max_tokens`" if node.id == cut.slot else f"the window of {node.label}"
            self.stream.notice(
                f"{label_of(cut.slot)} was cut from {sizes[0]:,} to {sizes[1]:,} tokens to fit "
                f"{limit}: it keeps {cut.kept}"
            )

    @property
    def instance(self) -> "Instance":
        """One snapshot for the whole run, as this flow's agent may see it."""
        opened = self._root._opened
        return replace(opened, reader=replace(opened.reader, agent=self.flow.agent))

    @cached_property
    def _opened(self) -> "Instance":
        from ctxflow.memory.snapshot import open_instance
        from ctxflow.store.types import Reader

        return self.request.instance or open_instance(Reader(self.request.user), None)

    def memory(self) -> "StoredMemory":
        return self.instance.memory(
            self.now,
            self.tool_uses,
            writes=not (self.request.dry_run or self.request.is_rehearsed),
            on_crossing=self.stream.crosses_sessions,
            given=self.request.history,
            is_preparing=self.request.background,
        )

    @property
    def servers(self) -> "Servers":
        from ctxflow.tools.mcp_servers import Servers

        self._root._servers = self._root._servers or Servers(self._root)
        return self._root._servers

    async def close_servers(self) -> None:
        if self.flow.servers or self._servers:
            await self.servers.close()

    def secret_names(self) -> list[str]:
        """The variables that the flow or the user's config says are secret."""
        return [*self.request.secrets, *self.request.resolver.settings.secret_names()]

    @cached_property
    def tool_masker(self) -> NamingMasker:
        """For what tools give, which may be any file or a command's output."""
        return NamingMasker({**credentials(self.secret_names()), **self.request.secrets})

    @property
    def has_keys(self) -> bool:
        return self.past is not None or self.stream.is_recorded

    @property
    def redactor(self) -> Redactor:
        return self._root._redactor

    @cached_property
    def _redactor(self) -> Redactor:
        ambient = credentials(self.secret_names()).values()
        return redactor_for((*self.request.secrets.values(), *ambient))

    def cache_owner(self) -> "CacheOwner | None":
        """None if the store cannot be read: a deletion could then be missed."""
        from ctxflow.plugins.call import CacheOwner
        from ctxflow.store.types import key_of

        if self.instance.fault:
            self.stream.notice(f"running without the cache: {self.instance.fault}")
            return None
        return CacheOwner(key_of(self.request.user), self.instance.is_current)

    def cached(
        self, node: WorkerSpec, identity: object, manner: Hashable = None
    ) -> "Cached | None":
        """The node's place in the cache, within its scope. None if it has no such place."""
        from ctxflow.cache.cached import Cached
        from ctxflow.cache.disk import Store

        assert node.cache is not None
        if self.request.is_rehearsed:
            return None
        user, session = self.request.user, self.request.session
        if (node.cache.scope == "session" and session is None) or not (owner := self.cache_owner()):
            return None
        own = [user, self.instance.snapshot.generation]
        scope = {"shared": [], "user": own, "session": [*own, session]}[node.cache.scope]
        store = Store(self.stream.notice, owner)
        # Or one run's limit could end a computation that another has joined.
        manner = (manner, self.id) if self.meters else manner
        return Cached(node, [scope, identity], store, self.effects.now, manner)

    def masked(self, node: NodeSpec, value: Any) -> Any:
        """A secret may be an everyday word, so changing a value is never silent."""
        masked = self.masker.value(value)
        if masked is not value and pack(masked) != pack(value):
            self.stream.notice(f"{node.label}: a secret's value was replaced by {MASK}")
        return masked

    def refresh_failed(self, node: NodeSpec, error: BaseException) -> None:
        self.stream.notice(
            f"{node.label} is still stale: its refresh failed: {self.describe(error)}"
        )

    @property
    def input_files(self) -> frozenset[str]:
        named = self.flow.inputs.items()
        return frozenset(
            self.request.inputs.get(n) or "" for n, spec in named if spec.type == "file"
        ) - {""}
