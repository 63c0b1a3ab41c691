"""Runs a command's coroutine on a new event loop."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def run_until_done(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine as `asyncio.run` does, without waiting for abandoned producers' threads."""
    return asyncio.Runner().run(work)
