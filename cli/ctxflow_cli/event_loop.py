"""An event loop for a command."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def run_until_done(work: Coroutine[Any, Any, T]) -> T:
    """As `asyncio.run`, but it does not then wait for the threads of abandoned producers."""
    return asyncio.Runner().run(work)
