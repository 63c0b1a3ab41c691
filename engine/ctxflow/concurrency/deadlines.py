"""A timeout that costs nothing unless the work waits."""

import asyncio
import types
from collections.abc import Awaitable, Generator
from typing import Any, TypeVar

T = TypeVar("T")


@types.coroutine
def within(seconds: float, work: Awaitable[T]) -> Generator[Any, Any, T]:
    """As under `asyncio.timeout`, whose timer is set only at the work's first wait."""
    steps, deadline = work.__await__(), asyncio.get_running_loop().time() + seconds
    try:
        waiting_on = next(steps)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    return (yield from _timed(deadline, _rest(steps, waiting_on)).__await__())


async def _timed(deadline: float, rest: Awaitable[T]) -> T:
    async with asyncio.timeout_at(deadline):
        return await rest


@types.coroutine
def _rest(steps: Generator[Any, Any, T], waiting_on: Any) -> Generator[Any, Any, T]:
    while True:
        try:
            resume, sent = steps.send, (yield waiting_on)
        except BaseException as error:
            resume, sent = steps.throw, error
        try:
            waiting_on = resume(sent)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
