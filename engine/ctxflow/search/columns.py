"""Arrays that only grow."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]


class Column:
    """An array that is not copied each time that a row is added."""

    def __init__(self, kind: DTypeLike, *width: int) -> None:
        self._room: Array = np.zeros((0, *width), kind)
        self.values = self._room

    def grow_to(self, size: int) -> None:
        if size > len(self._room):
            room = np.zeros((size + size // 4, *self._room.shape[1:]), self._room.dtype)
            room[: len(self.values)] = self.values
            self._room = room
        self.values = self._room[: max(size, len(self.values))]

    def extend(self, rows: Sequence[Any] | Array) -> None:
        start = len(self.values)
        self.grow_to(start + len(rows))
        self.values[start:] = rows


class Labels(Column):
    """Numbers that stand for values of which there are few."""

    def __init__(self) -> None:
        super().__init__(np.int32)
        self.numbers: dict[Any, int] = {}

    def add(self, labels: Iterable[Hashable]) -> None:
        self.extend([self.numbers.setdefault(label, len(self.numbers)) for label in labels])
