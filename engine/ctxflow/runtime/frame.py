"""The state of one pass through a DAG: the whole flow, a loop's round, an item or a sub-flow."""

import asyncio
from collections.abc import Collection, Mapping
from typing import Any

from ctxflow.data.messages import Message
from ctxflow.errors import CtxflowError
from ctxflow.graph.dag import Dag
from ctxflow.journal.past import MISSED
from ctxflow.language.spec import (
    OUTPUT,
    BlockSpec,
    ForEachSpec,
    NodeSpec,
    ReadOptions,
    SubFlowSpec,
    label_of,
)
from ctxflow.models.resolver import ModelResolver
from ctxflow.runtime.event_stream import FrameStream
from ctxflow.runtime.run_state import RunState
from ctxflow.runtime.usage_limits import UsageMeter
from ctxflow.runtime.views import BODY, WHEN, View, status_of
from ctxflow.scheduler.plan import DONE, Outcome, State
from ctxflow.scheduler.scheduler import Scheduler
from ctxflow.templates.template import Scope


class Frame:
    """Holds the outcomes of one DAG's nodes, and the names that their templates can read."""

    scheduler: Scheduler
    """Set by the frame's `NodeDispatcher`."""

    def __init__(
        self,
        run: RunState,
        dag: Dag,
        inputs: Mapping[str, Any],
        resolver: ModelResolver,
        *,
        parent: "Frame | None" = None,
        stream: FrameStream | None = None,
        names: Mapping[str, Any] | None = None,
    ) -> None:
        """Without `names`, templates see those of a flow's top level."""
        self.run = run
        self.dag = dag
        self.flow = dag.flow
        self.inputs = inputs
        self.resolver = resolver
        self.parent = parent
        self.stream = stream or FrameStream(run.stream)
        self._names = names or _top_level_names(run, dag, inputs)
        self._empty_view = View(Scope(self._names), {})
        self._settled: dict[str, asyncio.Event] = {}

        limits = None if dag.outer else dag.flow.limits
        self.meter = limits and UsageMeter(limits, self._abort, self.stream.notice)
        self.meters: tuple[UsageMeter, ...] = parent.meters if parent else ()
        """The meters that count this frame's model calls: its own, and those around it."""
        if self.meter:
            self.meters += (self.meter,)

        self.is_reached = True
        """Whether the run has reached this frame. A sub-flow's slots may start before that."""
        self.is_repeated: bool = bool(parent and parent.is_repeated)
        """Whether other items or rounds run the same steps."""
        self.prefilled: dict[str, list[tuple[Message, ...]]] = {}
        """The prefixes that have been sent ahead for each step."""
        self.abort_reason: str | None = None
        self.dry_run_failures: list[str] = []
        """The failures in child frames that a dry run continued past."""
        self.children_to_save: list[Frame] = []
        """The child frames that succeeded and have turns or notes to store."""
        self.digests: dict[str, str] = {}
        """The digest to record with each running node's value."""
        self.rerun_tools: set[str] = set()
        """The nodes whose tools ran again because the flow was edited before a resume."""

    def for_iteration(self, step: BlockSpec, number: int, names: Mapping[str, Any]) -> "Frame":
        """Make the frame for one round or item of a loop, whose templates also see `names`."""
        stream = self.stream.child(step.id, f"[{number}]", is_item=isinstance(step, ForEachSpec))
        return Frame(
            *(self.run, self.dag.inner[step.id], self.inputs, self.resolver),
            parent=self,
            stream=stream,
            names={**self._names, **names},
        )

    def for_sub_flow(self, step: SubFlowSpec, inputs: Mapping[str, Any]) -> "Frame":
        """Make the frame for a sub-flow, which sees none of this frame's values."""
        dag, resolver = self.dag.inner[step.id], self.resolver.within(step.body.models)
        return Frame(
            self.run, dag, inputs, resolver, parent=self, stream=self.stream.child(step.id)
        )

    def dag_path(self) -> tuple[Dag, ...]:
        """Return the DAGs from the top of the flow down to this frame's."""
        return *(self.parent.dag_path() if self.parent else ()), self.dag

    def owner(self, node_id: str) -> "Frame":
        """Return the frame that runs the node: this one, or one around a loop."""
        if node_id in self.dag.nodes or self.parent is None:
            return self
        return self.parent.owner(node_id)

    def outcome(self, node_id: str) -> Outcome | None:
        """Return how a node ended, or None if it has not settled."""
        return self.owner(node_id).scheduler.outcomes.get(node_id)

    def value(self, node_id: str) -> Any:
        """Return a node's value, or None unless the node is done."""
        outcome = self.outcome(node_id)
        return outcome.value.value if outcome and outcome.state is DONE else None

    def status(self, node_id: str) -> str:
        return status_of(node_id, self.outcome(node_id))

    def error_of(self, node_id: str) -> str | None:
        outcome = self.outcome(node_id)
        if outcome and outcome.state is DONE:
            return outcome.value.error  # type: ignore[no-any-return]
        if outcome is None or outcome.state is not State.FAILED:
            return None
        if outcome.cause:
            return f"it requires {label_of(outcome.cause)}, which failed"
        return self.run.masker.describe(outcome.error)

    async def until_settled(self, node_id: str) -> None:
        if node_id not in self.scheduler.outcomes:
            await self._settled.setdefault(node_id, asyncio.Event()).wait()

    def notify_settled(self, node_id: str) -> None:
        if event := self._settled.pop(node_id, None):
            event.set()

    def mark_for_saving(self) -> None:
        """Pass this frame's turns and notes up to be saved, now that its step has succeeded."""
        assert self.parent is not None
        self.parent.children_to_save += self.children_to_save
        nodes = (*self.flow.slots.values(), *self.flow.steps.values())
        if (self.flow.conversation and not self.dag.outer) or any(n.publish for n in nodes):
            self.parent.children_to_save.append(self)

    def view(
        self, reader: NodeSpec, phase: str = BODY, only: Collection[str] | None = None
    ) -> View:
        """Capture the current values of what a node's body, or its `when`, reads."""
        both = self.dag.reads[reader.id]
        if not (reads := both.condition if phase == WHEN else both.body):
            return self._empty_view
        groups: dict[str, dict[str, Any]] = {"slots": {}, "steps": {}}
        found, absent, optional = {}, set(), list[str]()
        for source, options in reads.items():
            if only is not None and source not in only:
                continue
            kind, _, name = source.partition(".")
            outcome = self.owner(source).scheduler.outcomes.get(source)
            found[source] = status_of(source, outcome)
            if not options.required:
                optional.append(source)
                if found[source] == "waiting":
                    found[source] = "late"
            if self.run.past and (missed := self._missed_in_past(reader, phase, source, options)):
                found[source], outcome = missed, None
            if outcome and outcome.state is DONE:
                groups[kind][name] = outcome.value.value
            else:
                groups[kind][name] = options.default
                absent.add(source)
        scope = Scope({**self._names, **groups}, frozenset(absent))
        return View(scope, found, phase, tuple(optional))

    def recorded_status(
        self, reader: str, phase: str, source: str, options: ReadOptions
    ) -> str | None:
        """Return the status in which the run's past has a reader find an optional source."""
        past = self.run.past
        if past is None or options.required:
            return None
        path = self.owner(source).stream.path_of(source)
        return past.found(self.stream.path_of(reader), phase, source, path, options)

    def _missed_in_past(
        self, reader: NodeSpec, phase: str, source: str, options: ReadOptions
    ) -> str | None:
        if options.required and self.status(source) in ("late", "cancelled"):
            raise CtxflowError(f"it requires {label_of(source)}, which never arrived")
        status = self.recorded_status(reader.id, phase, source, options)
        return status if status in MISSED else None

    def _abort(self, reason: str, at_once: bool) -> None:
        if OUTPUT not in self.scheduler.outcomes:
            if not self.scheduler.halted_by:
                self.abort_reason = reason
            self.scheduler.halt(at_once=at_once)


def _top_level_names(run: RunState, dag: Dag, inputs: Mapping[str, Any]) -> dict[str, Any]:
    about = {"id": run.origin, "user": run.user, "session": run.config.session}
    about |= {"client": run.config.client, "agent": dag.flow.agent}
    return {"inputs": inputs, "secrets": run.secrets, "run": about, "now": run.now}
