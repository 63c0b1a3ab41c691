"""A timeout that costs nothing unless the work waits."""

import asyncio
import types
from collections.abc import Awaitable, Generator
from typing import Any, TypeVar

T = TypeVar("T")


@types.coroutine
def within(seconds: float, work: Awaitable[T]) -> Generator[Any, Any, T]:
    """Await `work` as under `asyncio.timeout`, but set the timer only if the work suspends."""
    steps, deadline = work.__await__(), asyncio.get_running_loop().time() + seconds
    try:
        waiting_on = next(steps)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    return (yield from _await_with_deadline(deadline, _continue(steps, waiting_on)).__await__())


async def _await_with_deadline(deadline: float, rest: Awaitable[T]) -> T:
    async with asyncio.timeout_at(deadline):
        return await rest


@types.coroutine
def _continue(steps: Generator[Any, Any, T], waiting_on: Any) -> Generator[Any, Any, T]:
    """Continue a coroutine that has already run up to its first suspension, `waiting_on`."""
    while True:
        try:
            resume, sent = steps.send, (yield waiting_on)
        except BaseException as error:
            resume, sent = steps.throw, error
        try:
            waiting_on = resume(sent)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
