"""From a caller's arguments to a run that is ready to start."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ctxflow.api.setup.templates import open_shelves
from ctxflow.data.masking import MASK
from ctxflow.errors import InputError
from ctxflow.graph.dag import Dag
from ctxflow.journal.past import Past
from ctxflow.journal.shape import hash_of, shape_of
from ctxflow.language.spec import SlotSpec
from ctxflow.memory.names import DEFAULT_USER, check_names
from ctxflow.models.resolver import ModelResolver
from ctxflow.runtime.config import Request
from ctxflow.runtime.effects import Effects
from ctxflow.runtime.event_stream import Listener
from ctxflow.runtime.inputs import check_inputs, given_inputs, read_secrets
from ctxflow.store.database import shared_server
from ctxflow.store.types import Reader, Turn
from ctxflow.tools.approvals import Approve, check_grants
from ctxflow.validation.templates import template_uses

if TYPE_CHECKING:
    from ctxflow.cache.batch_slots import SharedSlots
    from ctxflow.conversation.turn import TurnInProgress
    from ctxflow.journal.reader import Recording
    from ctxflow.models.rate_limits import RateLimits

Picked = str | Mapping[str, str] | None


class Compiled:
    """What all runs of a flow need to know of it."""

    def __init__(self, dag: Dag) -> None:
        self.dag = dag
        self.aliases = {alias for each in dag.walk() for alias in each.flow.models}
        self.hooks = [*{h.key: h for each in dag.walk() for h in each.flow.hooks}.values()]
        self.uses_library = bool(template_uses(dag))
        self.always_uses_store = any(
            node.publish or (isinstance(node, SlotSpec) and node.takes_context)
            for each in dag.walk()
            for node in (*each.flow.slots.values(), *each.flow.steps.values())
        )
        self.hash = hash_of(dag)

    @cached_property
    def shape(self) -> Mapping[str, Any]:
        return shape_of(self.dag)

    def resolver(self, model: Picked, usual: str | None = None) -> ModelResolver:
        return ModelResolver(self.dag.flow.models, model, self.aliases, usual=usual)

    def reader(self, user: str | None, session: str | None, client: str | None) -> Reader:
        check_names(user=user, session=session, client=client)
        return Reader(user or DEFAULT_USER, session, self.dag.flow.agent, client or "")


@dataclass(frozen=True, kw_only=True)
class Launch:
    """The arguments of `Flow.arun`, then what a resumption, a replay, a batch or a test adds."""

    inputs: Mapping[str, Any] | None = None
    model: Picked = None
    user: str | None = None
    session: str | None = None
    client: str | None = None
    dry_run: bool = False
    record: bool = True
    save: bool = True
    cache: bool = False
    history: Sequence[Mapping[str, Any]] = ()
    allow: str | Iterable[str] = ()
    approve: Approve | None = None
    on_event: Listener | None = None

    run_id: str | None = None
    now: datetime | None = None
    origin: str | None = None
    past: Past | None = None
    earlier: "Recording | None" = None
    """The run that this one resumes or replays."""
    resolver: ModelResolver | None = None
    needs_secrets: bool = True
    warnings: list[str] = field(default_factory=list)
    rate_limits: "RateLimits | None" = None
    shared: "SharedSlots | None" = None

    @property
    def is_live(self) -> bool:
        return not self.dry_run and (self.past is None or self.past.is_live)


async def make_request(
    compiled: Compiled, launch: Launch, effects: Effects
) -> tuple[Request, "TurnInProgress | None"]:
    """Raises InputError, before anything is spent or written."""
    dag, reader = compiled.dag, compiled.reader(launch.user, launch.session, launch.client)
    if inspect.iscoroutinefunction(launch.on_event):
        raise InputError("`on_event` must be a plain function; it can put events on a queue")
    given, turn = given_inputs(launch.inputs, dag.flow), None
    secrets = read_secrets(dag.secrets, require=launch.needs_secrets and not launch.dry_run)
    resolver, allow = launch.resolver or compiled.resolver(launch.model), check_grants(launch.allow)
    shelves, warnings = await open_shelves(dag) if compiled.uses_library else ({}, [])
    # A shared store is opened on a thread even for the cache alone, since it may not answer.
    uses_store = launch.session or compiled.always_uses_store or shared_server()
    if uses_store and (launch.is_live or launch.dry_run):
        from ctxflow.conversation.turn import begin_turn

        turn = await begin_turn(
            dag, reader, given, effects, saves=launch.save and not launch.dry_run
        )
        if launch.earlier:
            turn.go_back(launch.earlier)
    request = Request(
        inputs=turn.inputs if turn else check_inputs(dag.flow, given),
        secrets=secrets if launch.needs_secrets else dict.fromkeys(dag.secrets, MASK) | secrets,
        resolver=resolver,
        user=reader.user,
        session=launch.session,
        client=launch.client,
        dry_run=launch.dry_run,
        listener=launch.on_event,
        instance=turn.instance if turn else None,
        shelves=shelves,
        warnings=[*launch.warnings, *warnings],
        allow=allow,
        approve=launch.approve,
        hooks=compiled.hooks if launch.is_live else (),
        run_id=launch.run_id,
        origin=launch.origin,
        now=launch.now,
        past=launch.past,
        caches_replies=launch.cache,
        history=_given_history(launch),
        rate_limits=launch.rate_limits,
        shared=launch.shared,
    )
    return request, turn


def _given_history(launch: Launch) -> list[Turn]:
    if not launch.history:
        return []
    from ctxflow.memory.import_format import read_lines

    if launch.session is not None:
        raise InputError("a run with a session has that session's history; give no `history`")
    now = datetime.now().astimezone().isoformat()
    lines = (
        {**each, "kind": "turn", "id": str(number), "at": now}
        if isinstance(each, Mapping)
        else each
        for number, each in enumerate(launch.history)
    )
    found = (turn for _, turn in read_lines(lines, "-"))
    return [turn for turn in found if isinstance(turn, Turn) and turn.role != "system"]
