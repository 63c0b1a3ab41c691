"""Runs a command's coroutine on a new event loop, and passes signals to it."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def run_until_done(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine as `asyncio.run` does, without waiting for abandoned producers' threads."""
    return asyncio.Runner().run(work)


def on_stop_signal(stop: Callable[[], object]) -> None:
    """Call `stop` on the running loop at Ctrl-C or SIGTERM."""
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        try:
            loop.add_signal_handler(number, stop)
        except NotImplementedError:  # The loops of Windows lack it.
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop))
