"""Runs `for_each` and `repeat` steps, with a child frame for each item or round."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from ctxflow.data import limits
from ctxflow.data.values import Text, describe
from ctxflow.errors import CtxflowError, Suspended
from ctxflow.language.spec import AskStepSpec, ForEachSpec, RepeatSpec, StepSpec
from ctxflow.replies.step_value import step_value
from ctxflow.runtime.frame import Frame
from ctxflow.runtime.reporting import read_sources
from ctxflow.runtime.views import done
from ctxflow.scheduler.plan import Outcome
from ctxflow.templates.analysis import LOOP
from ctxflow.templates.environment import Placeholder
from ctxflow.templates.template import evaluate_all

RunChild = Callable[[Frame], Awaitable[Any]]
"""Runs a child frame and returns its output. It raises CtxflowError if the frame fails."""


async def for_each(frame: Frame, step: ForEachSpec, run_child: RunChild) -> Outcome:
    items = _items(frame, step)
    errors: dict[int, str] = {}
    children: dict[int, Frame] = {}
    suspended: list[int] = []
    pending = iter(enumerate(items))

    async def work() -> None:
        for index, item in pending:
            if frame.scheduler.halted_by or (errors and step.on_error == "fail"):
                return
            child = frame.for_iteration(step, index, {"item": item})
            child.is_repeated |= len(items) > 1
            try:
                await run_child(child)
                children[index] = child
            except CtxflowError as error:
                errors[index] = str(error)
            except Suspended:
                suspended.append(index)

    async with asyncio.TaskGroup() as workers:
        for _ in range(min(step.concurrency, len(items))):
            workers.create_task(work())
    if errors and step.on_error == "fail":
        raise CtxflowError(f"item [{min(errors)}] of {len(items):,}: {errors[min(errors)]}")
    if len(children) + len(errors) + len(suspended) < len(items):
        raise asyncio.CancelledError
    if suspended:
        raise Suspended
    for index in sorted(children):
        children[index].mark_for_saving()
    if frame.run.config.dry_run and not errors:
        return done(Placeholder(f"<the replies of {step.label}>"))
    results = {index: child.value(step.id) for index, child in children.items()}
    return done(_combined(frame, step, items, results, errors))


def _items(frame: Frame, step: ForEachSpec) -> list[Any]:
    view = read_sources(frame, step)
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


def _combined(
    frame: Frame,
    step: ForEachSpec,
    items: list[Any],
    values: dict[int, Any],
    errors: dict[int, str],
) -> Text:
    if errors:
        frame.stream.notice(
            f"{step.label} went without {len(errors):,} of {len(items):,} items; "
            f"item [{min(errors)}] failed: {errors[min(errors)]}"
        )
    indices = range(len(items)) if step.on_error == "keep" else sorted(values)
    results, inner = [values.get(index) for index in indices], step.body.steps[step.name]
    has_data = isinstance(inner, AskStepSpec) or (isinstance(inner, StepSpec) and inner.schema)
    return step_value(
        "\n\n".join(values[index] for index in sorted(values)),
        results=results,
        **{"data": [None if each is None else each.data for each in results]} if has_data else {},
        errors=[{"index": at, "item": items[at], "error": errors[at]} for at in sorted(errors)],
    )


async def repeat(frame: Frame, step: RepeatSpec, run_child: RunChild) -> Outcome:
    previous, rounds = dict.fromkeys(step.body.steps), []
    for number in range(1, step.max_rounds + 1):
        loop = {"previous": previous, "round": number}
        child = frame.for_iteration(step, number, {LOOP: loop})
        child.is_repeated |= step.max_rounds > 1
        rounds.append(child)
        try:
            output = await run_child(child)
        except CtxflowError as error:
            raise CtxflowError(f"in round {number}, {error}") from None
        if frame.run.config.dry_run:
            return done(Placeholder(f"<the last round of {step.label}>"))
        previous = {name: child.value(each.id) for name, each in step.body.steps.items()}
        if output.get("until"):
            break
    else:
        plural = "s" if step.max_rounds > 1 else ""
        problem = f"`until` was still false after {step.max_rounds} round{plural}"
        if not step.keeps_last_round:
            raise CtxflowError(f"{problem}; raise `max`, or set `on_max: keep`")
        if "until" in output:
            frame.stream.notice(f"{step.label} keeps its last round: {problem}")
    for child in rounds:
        child.mark_for_saving()
    last = next((each for each in reversed(previous.values()) if each is not None), "")
    return done(step_value(str(last), **{"rounds": number, **previous}))
