"""Slots that the rows of a batch have in common."""

import asyncio
import json
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from hashlib import sha256
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ctxflow.cache.disk import Entry

# What every row asks for stays recent. The rest must not pile up.
_KEPT = 256


class BatchSlots:
    def __init__(self) -> None:
        self._fillings: OrderedDict[bytes, asyncio.Task[Entry]] = OrderedDict()

    def filling(
        self, identity: object, fill: Callable[[], Coroutine[Any, Any, "Entry"]]
    ) -> "asyncio.Task[Entry]":
        """It belongs to no row. One that has failed is begun again."""
        key = sha256(json.dumps(identity).encode()).digest()
        task = self._fillings.pop(key, None)
        if task is None or (task.done() and _has_failed(task)):
            task = asyncio.create_task(fill())
            task.add_done_callback(_has_failed)
        self._fillings[key] = task
        if len(self._fillings) > _KEPT:
            self._fillings.popitem(last=False)
        return task


def _has_failed(task: "asyncio.Task[Any]") -> bool:
    return task.cancelled() or task.exception() is not None
