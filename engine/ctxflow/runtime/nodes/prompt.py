"""Applies token budgets in a run. Counting is skipped where bytes alone show that a text fits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ctxflow.concurrency.threads import engine_threads
from ctxflow.data.messages import Message, Segment, size_of
from ctxflow.language.spec import SlotSpec, StepSpec
from ctxflow.library.filling import check_length
from ctxflow.models.resolver import Model
from ctxflow.models.tokens import count_tokens, most_tokens, window_of
from ctxflow.prompts.assembly import assemble
from ctxflow.prompts.budget import Cut, Fitting, capped
from ctxflow.runtime.run_state import RunState
from ctxflow.runtime.views import View
from ctxflow.scheduler.plan import Outcome
from ctxflow.scheduler.scheduler import Job
from ctxflow.templates.printing import printed, to_json
from ctxflow.templates.template import Scope

# Under this, a prompt fits any chat model, so the table of their windows need not be read.
_FITS_ANY_MODEL = 1024


def token_counter(run: RunState, model: str) -> Callable[[str], int]:
    def count(text: str) -> int:
        if not chosen:
            resolver = run.request.resolver
            chosen.append((resolver.sizing or resolver).chain(model, {})[0])
        return count_tokens(chosen[0], text)

    chosen: list[Model] = []
    return count


def within_cap(run: RunState, slot: SlotSpec, begun: Outcome | Job) -> Outcome | Job:
    """Holds what a slot is filled with to its `max_tokens`."""
    if slot.max_tokens is None:
        return begun

    async def fill(job: Job) -> Outcome:
        outcome = await job()
        if not _may_be_over(slot, outcome):
            return outcome
        cutting = partial(_cut_down, run, slot, outcome)
        return _reported(run, slot, outcome, *await engine_threads.run(cutting))

    return capped_now(run, slot, begun) if isinstance(begun, Outcome) else partial(fill, begun)


def capped_now(run: RunState, slot: SlotSpec, outcome: Outcome) -> Outcome:
    """Without waiting, since a cached value must be in place before any reader looks."""
    if not _may_be_over(slot, outcome):
        return outcome
    return _reported(run, slot, outcome, *_cut_down(run, slot, outcome))


def _may_be_over(slot: SlotSpec, outcome: Outcome) -> bool:
    cap = slot.max_tokens
    return cap is not None and most_tokens(printed(outcome.value.value)) > cap


def _cut_down(run: RunState, slot: SlotSpec, outcome: Outcome) -> tuple[object, Cut | None]:
    assert slot.max_tokens is not None
    count = token_counter(run, slot.counted_by)
    return capped(slot.id, outcome.value.value, slot.max_tokens, count)


def _reported(
    run: RunState, slot: SlotSpec, outcome: Outcome, value: object, cut: Cut | None
) -> Outcome:
    if cut:
        run.report_cut(slot, cut)
    return replace(outcome, value=replace(outcome.value, value=value))


@dataclass(frozen=True, slots=True)
class Prompt:
    messages: tuple[Message, ...]
    view: View
    cuts: tuple[Cut, ...] = ()


class Draft:
    """A step's messages, and any that are to follow them, before any cut."""

    def __init__(
        self,
        run: RunState,
        step: StepSpec,
        view: View,
        model: Model,
        more: Sequence[Message] = (),
        window: int | None = None,
    ) -> None:
        """`window` is one that the server has reported. It counts if it is the smallest."""
        if sizing := run.request.resolver.sizing:
            model = replace(sizing.chain(step.model.text, {})[0], parameters=model.parameters)
        self._run, self._step, self._view, self._model = run, step, view, model
        self._more = more
        self._messages = self._assemble(view.scope)
        tools = model.parameters.get("tools")
        self._tools = to_json(tools) if tools else ""
        most = size_of(self._messages, most_tokens) + most_tokens(self._tools)
        stated = min(filter(None, (step.window or model.window, window)), default=None)
        is_small = most <= _FITS_ANY_MODEL and not stated
        self._window = None if is_small else window_of(model, stated)
        self.needs_counting = self._window is not None and most > self._window.prompt

    def _assemble(self, scope: Scope) -> tuple[Message, ...]:
        shelf = self._run.request.shelves.get(self._run.flow.projects)
        return *assemble(self._step, scope, shelf), *self._more

    def crowds_out_slots(self) -> bool:
        """Whether the messages are too long, with over half of the room gone to the later ones."""
        if not self.needs_counting:
            return False
        count, room = partial(count_tokens, self._model), self._room()
        return size_of(self._more, count) > room / 2 and size_of(self._messages, count) > room

    def _room(self) -> int:
        assert self._window is not None
        return self._window.prompt - (count_tokens(self._model, self._tools) if self._tools else 0)

    def fitted(self) -> Prompt:
        """Raises Overflow. It can take a while if `needs_counting`, and may be on any thread."""
        if not self._window or not self.needs_counting:
            return Prompt(self._finished(self._messages), self._view)
        view, window = self._view, self._window
        reads = self._run.dag.reads[self._step.id].body
        flows = (dag.flow for dag in self._run.dag.enclosing())
        last_first = [slot.id for flow in flows for slot in reversed([*flow.slots.values()])]
        optional = [
            s for s in last_first if s in reads.keys() - view.scope.absent and not reads[s].required
        ]
        room = self._room()
        fitting = Fitting(self._assemble, view.scope, room, partial(count_tokens, self._model))
        for_tools = f" and {window.prompt - room:,} for describing the tools" if self._tools else ""
        messages = fitting.fit(
            {slot: reads[slot] for slot in sorted(optional, key=lambda slot: reads[slot].priority)},
            f"the window for {self._model.name} is {window.tokens:,}, "
            f"less {window.reply:,} for the reply{for_tools}",
        )
        found = {**view.found, **{cut.slot: "dropped" for cut in fitting.cuts if cut.kept is None}}
        scope = replace(
            fitting.scope, absent=fitting.scope.absent | {s for s in found if found[s] == "dropped"}
        )
        return Prompt(
            self._finished(messages), replace(view, scope=scope, found=found), tuple(fitting.cuts)
        )

    def _finished(self, messages: tuple[Message, ...]) -> tuple[Message, ...]:
        for used in (used for message in messages for used in message.templates):
            check_length(used)
        mask = partial(self._run.masked, self._step)
        return tuple(
            replace(each, segments=tuple(Segment(mask(s.text), s.sources) for s in each.segments))
            for each in messages
        )
