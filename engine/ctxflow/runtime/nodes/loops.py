"""`for_each` and `repeat`."""

import asyncio
from typing import TYPE_CHECKING, Any

from ctxflow.data import limits
from ctxflow.data.values import Text, describe
from ctxflow.errors import CtxflowError
from ctxflow.language.spec import ForEachSpec, RepeatSpec, StepSpec
from ctxflow.replies.step_value import step_value
from ctxflow.runtime.run_state import RunState
from ctxflow.runtime.views import done
from ctxflow.scheduler.plan import Outcome, State
from ctxflow.templates.analysis import LOOP
from ctxflow.templates.environment import Placeholder
from ctxflow.templates.template import evaluate_all

if TYPE_CHECKING:
    from ctxflow.runtime.dispatcher import Frame


async def for_each(run: RunState, step: ForEachSpec, make_frame: type["Frame"]) -> Outcome:
    items = _items(run, step)
    errors: dict[int, str] = {}
    frames: dict[int, Frame] = {}
    pending = iter(enumerate(items))

    async def work() -> None:
        for index, item in pending:
            if run.scheduler.fatal or (errors and step.on_error == "fail"):
                return
            frame = make_frame(run.inside(step, f"[{index}]", {"item": item}))
            frame.begin()
            try:
                await frame.output()
                frames[index] = frame
            except CtxflowError as error:
                errors[index] = str(error)

    async with asyncio.TaskGroup() as workers:
        for _ in range(min(step.concurrency, len(items))):
            workers.create_task(work())
    if errors and step.on_error == "fail":
        raise CtxflowError(f"item [{min(errors)}] of {len(items):,}: {errors[min(errors)]}")
    if len(frames) + len(errors) < len(items):
        raise asyncio.CancelledError
    for index in sorted(frames):
        frames[index].hand_up()
    if run.request.dry_run and not errors:
        return done(Placeholder(f"<the replies of {step.label}>"))
    results = {index: _value(frame, step.id) for index, frame in frames.items()}
    return done(_gathered(run, step, items, results, errors))


def _items(run: RunState, step: ForEachSpec) -> list[Any]:
    view = run.view(step)
    run.commit(step, view)
    if view.lacks(step.items):
        return [Placeholder(f"<an item of {step.label}>")]
    items = evaluate_all(step.items, view.scope)
    if not isinstance(items, list | None):
        fields = items.fields if isinstance(items, Text) else items
        named = fields.items() if isinstance(fields, dict) else ()
        lists = [f"`.{name}`" for name, value in named if isinstance(value, list)]
        fix = f"; use one of its lists: {', '.join(lists)}" if lists else ""
        raise CtxflowError(f"`for_each` must give a list, not {describe(items)}{fix}")
    if len(items or ()) > limits.ITEMS:
        raise CtxflowError(f"`for_each` is over the limit of {limits.ITEMS:,} items; give it fewer")
    return items or []


def _gathered(
    run: RunState, step: ForEachSpec, items: list[Any], done: dict[int, Any], errors: dict[int, str]
) -> Text:
    if errors:
        run.stream.notice(
            f"{step.label} went without {len(errors):,} of {len(items):,} items; "
            f"item [{min(errors)}] failed: {errors[min(errors)]}"
        )
    kept = range(len(items)) if step.on_error == "keep" else sorted(done)
    results, inner = [done.get(index) for index in kept], step.body.steps[step.name]
    has_data = isinstance(inner, StepSpec) and inner.schema
    return step_value(
        "\n\n".join(done[index] for index in sorted(done)),
        results=results,
        **{"data": [None if each is None else each.data for each in results]} if has_data else {},
        errors=[{"index": at, "item": items[at], "error": errors[at]} for at in sorted(errors)],
    )


async def repeat(run: RunState, step: RepeatSpec, make_frame: type["Frame"]) -> Outcome:
    previous, rounds = dict.fromkeys(step.body.steps), []
    for number in range(1, step.most + 1):
        loop = {"previous": previous, "round": number}
        frame = make_frame(run.inside(step, f"[{number}]", {LOOP: loop}))
        rounds.append(frame)
        frame.begin()
        try:
            output = await frame.output()
        except CtxflowError as error:
            raise CtxflowError(f"in round {number}, {error}") from None
        if run.request.dry_run:
            return done(Placeholder(f"<the last round of {step.label}>"))
        previous = {name: _value(frame, each.id) for name, each in step.body.steps.items()}
        if output.get("until"):
            break
    else:
        problem = f"`until` was still false after {step.most} round{'s' * (step.most > 1)}"
        if not step.keeps_at_most:
            raise CtxflowError(f"{problem}; raise `max`, or set `on_max: keep`")
        if "until" in output:
            run.stream.notice(f"{step.label} keeps its last round: {problem}")
    for frame in rounds:
        frame.hand_up()
    last = next((each for each in reversed(previous.values()) if each is not None), "")
    return done(step_value(str(last), **{"rounds": number, **previous}))


def _value(frame: "Frame", step_id: str) -> Any:
    outcome = frame.scheduler.outcomes[step_id]
    return outcome.value.value if outcome.state is State.DONE else None
