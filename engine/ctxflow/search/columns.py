"""Provides append-only NumPy arrays."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]


class Column:
    """An array that is not copied each time that a row is added."""

    def __init__(self, kind: DTypeLike, *width: int) -> None:
        self._buffer: Array = np.zeros((0, *width), kind)
        self.values = self._buffer

    def grow_to(self, size: int) -> None:
        if size > len(self._buffer):
            buffer = np.zeros((size + size // 4, *self._buffer.shape[1:]), self._buffer.dtype)
            buffer[: len(self.values)] = self.values
            self._buffer = buffer
        self.values = self._buffer[: max(size, len(self.values))]

    def extend(self, rows: Sequence[Any] | Array) -> None:
        start = len(self.values)
        self.grow_to(start + len(rows))
        self.values[start:] = rows


class Labels(Column):
    """A column of categories, each stored as a number. `numbers` maps a category to its number."""

    def __init__(self) -> None:
        super().__init__(np.int32)
        self.numbers: dict[Any, int] = {}

    def add(self, labels: Iterable[Hashable]) -> None:
        self.extend([self.numbers.setdefault(label, len(self.numbers)) for label in labels])
