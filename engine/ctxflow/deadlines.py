"""A timeout that costs nothing unless the work waits."""

import asyncio
import types
from collections.abc import Awaitable, Generator
from typing import Any, TypeVar

T = TypeVar("T")


@types.coroutine
def within(seconds: float, work: Awaitable[T]) -> Generator[Any, Any, T]:
    """As under `asyncio.timeout`, counted from its first wait: until then it cannot be stopped."""
    steps = work.__await__()
    try:
        waiting_on = next(steps)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    return (yield from _timed(seconds, _rest(steps, waiting_on)).__await__())


async def _timed(seconds: float, rest: Awaitable[T]) -> T:
    async with asyncio.timeout(seconds):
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
