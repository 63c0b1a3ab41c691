"""Shares the slots that the rows of a batch have in common."""

import asyncio
import json
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from hashlib import sha256
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ctxflow.cache.disk import Entry

# The least recently used slot is evicted, so those that every row reads stay and the rest do not
# pile up.
_MAX_ENTRIES = 256


class BatchSlots:
    def __init__(self) -> None:
        self._tasks: OrderedDict[bytes, asyncio.Task[Entry]] = OrderedDict()

    def start_or_join(
        self, identity: object, fill: Callable[[], Coroutine[Any, Any, "Entry"]]
    ) -> "asyncio.Task[Entry]":
        """Return the task that fills a slot, which belongs to no row. A failed one is restarted."""
        key = sha256(json.dumps(identity).encode()).digest()
        task = self._tasks.pop(key, None)
        if task is None or (task.done() and _has_failed(task)):
            task = asyncio.create_task(fill())
            task.add_done_callback(_has_failed)
        self._tasks[key] = task
        if len(self._tasks) > _MAX_ENTRIES:
            self._tasks.popitem(last=False)
        return task


def _has_failed(task: "asyncio.Task[Any]") -> bool:
    return task.cancelled() or task.exception() is not None
