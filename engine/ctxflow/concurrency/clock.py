"""The time of day, as runs see it. Timeouts and waits use the event loop's clock instead."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_sources: list[Callable[[], float]] = [time.time]


def now() -> float:
    """Return the seconds since the epoch."""
    return _sources[-1]()


@contextmanager
def use_clock(source: Callable[[], float]) -> Iterator[None]:
    """Take the time from `source` in the whole process, for the duration of the block."""
    _sources.append(source)
    try:
        yield
    finally:
        _sources.remove(source)
