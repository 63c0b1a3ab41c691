"""A YAML document in which every value remembers where it was written."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ctxflow.errors.diagnostics import Position


@dataclass(slots=True)
class Item:
    """A scalar, a list of items, or a mapping of names to items."""

    value: Any
    at: Position
    keys: dict[str, Position] = field(default_factory=dict)
    style: str = ""
    """The YAML style of a scalar: one of | > " ' or empty for a plain scalar."""
    broken: bool = False
    """Whether a problem with this item has been reported, so that later stages skip it."""

    def plain(self) -> Any:
        """Return the value as ordinary data, without positions."""
        if isinstance(self.value, dict):
            return {key: item.plain() for key, item in self.value.items()}
        if isinstance(self.value, list):
            return [item.plain() for item in self.value]
        return self.value

    def child(self, key: str) -> "Item | None":
        """Return the item at `key`, or None if it is missing or broken."""
        found = self.value.get(key) if isinstance(self.value, dict) else None
        return None if found is None or found.broken else found

    def get(self, key: str, default: Any = None) -> Any:
        found = self.child(key)
        return default if found is None else found.plain()

    def entries(self, key: str) -> Iterator[tuple[str, "Item", Position]]:
        """Yield the name, the item and the name's position for each entry of the mapping `key`."""
        if found := self.child(key):
            for name, item in found.value.items():
                yield name, item, found.keys[name]

    def elements(self, key: str) -> list["Item"]:
        """Return the unbroken items of the list at `key`. One value counts as a list of one."""
        found = self.child(key)
        if found is None:
            return []
        items = found.value if isinstance(found.value, list) else [found]
        return [item for item in items if not item.broken]

    def locate(self, offset: int) -> Position:
        """Return the position in the file of the character at `offset` of this scalar.

        Quoting, folding and indenting only add characters or change white space, so the two
        texts can be walked side by side.
        """
        text = str(self.value)
        before = "".join(text[:offset].split())
        wanted = iter(before + text[offset:].lstrip()[:1])
        expected = next(wanted, None)
        for line, column, char in self._source_characters():
            if char == expected and (expected := next(wanted, None)) is None:
                return Position(self.at.source, line, column)
        return self.at

    def _source_characters(self) -> Iterator[tuple[int, int, str]]:
        lines = self.at.source.lines
        line, column = self.at.line, self.at.column
        if self.style in ("'", '"'):
            column += 1
        elif self.style in ("|", ">"):
            line, column = line + 1, 1
        for number in range(line, len(lines) + 1):
            text = lines[number - 1]
            while column <= len(text):
                char, width = text[column - 1], 1
                if char == "\\" and self.style == '"':
                    char, width = _unescape(text[column - 1 : column + 9])
                yield number, column, char
                column += width
            column = 1


def _unescape(written: str) -> tuple[str, int]:
    digits = {"x": 2, "u": 4, "U": 8}.get(written[1:2], 0)
    if digits:
        try:
            return chr(int(written[2 : 2 + digits], 16)), 2 + digits
        except ValueError:
            return "", 2
    return written[1:2] if written[1:2] in '"\\/' else "", 2
