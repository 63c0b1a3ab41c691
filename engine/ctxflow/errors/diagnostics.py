"""Errors and warnings about a file, and the positions that they point at."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

# The line breaks that libyaml counts.
_LINE_BREAK = re.compile("\r\n|[\n\r\x85\u2028\u2029]")
_SHOWN_WIDTH = 120


class Source:
    """A file's text, under the name that the user gave it."""

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.text = text
        self.lines = _LINE_BREAK.split(text)

    def at(self, offset: int) -> "Position":
        """Return the line and column of the character at `offset`."""
        before = _LINE_BREAK.split(self.text[:offset])
        return Position(self, len(before), len(before[-1]) + 1)


@dataclass(frozen=True, slots=True)
class Position:
    source: Source
    line: int = 1
    column: int = 1

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"

    @property
    def line_text(self) -> str:
        lines = self.source.lines
        return lines[self.line - 1] if 0 < self.line <= len(lines) else ""


@dataclass(frozen=True, order=True)
class Diagnostic:
    """One problem in a file. `str()` gives it as `ctxflow validate` prints it."""

    file: str
    line: int
    column: int
    severity: Literal["error", "warning"]
    message: str
    fix: str = ""
    source_line: str = ""

    def __str__(self) -> str:
        lines = [f"{self.file}:{self.line}:{self.column}: {self.severity}: {self.message}"]
        if self.source_line.strip():
            lines += self._excerpt()
        if self.fix:
            lines.append(f"  fix: {self.fix}")
        return "\n".join(lines)

    def _excerpt(self) -> list[str]:
        start = max(0, self.column - _SHOWN_WIDTH + 20)
        shown = "".join(
            char if char.isprintable() else " "
            for char in self.source_line[start : start + _SHOWN_WIDTH]
        )
        before = shown[: self.column - 1 - start]
        indent = sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in before)
        gutter = f"  {self.line}"
        return [f"{gutter} | {shown}", f"{' ' * len(gutter)} | {' ' * indent}^"]


@dataclass
class Findings:
    """Collects diagnostics, so that one pass can report every problem."""

    _found: set[Diagnostic] = field(default_factory=set)
    files: set[Path] = field(default_factory=set)
    """Every file that was read or looked for."""

    def error(self, at: Position, message: str, fix: str = "") -> None:
        self._add(at, "error", message, fix)

    def warning(self, at: Position, message: str, fix: str = "") -> None:
        self._add(at, "warning", message, fix)

    def include(self, found: Iterable[Diagnostic]) -> None:
        self._found.update(found)

    def _add(
        self, at: Position, severity: Literal["error", "warning"], message: str, fix: str
    ) -> None:
        name = at.source.name
        self._found.add(Diagnostic(name, at.line, at.column, severity, message, fix, at.line_text))

    @property
    def has_errors(self) -> bool:
        return any(found.severity == "error" for found in self._found)

    def sorted(self) -> tuple[Diagnostic, ...]:
        return tuple(sorted(self._found))


def closest(word: str, known: Iterable[str]) -> str | None:
    """Return the known name that `word` is most likely a misspelling of, if any."""
    by_folded = {name.casefold(): name for name in known}
    if len(by_folded) > 200:
        # Comparing with every name of a huge flow, for each of many typos, would take minutes.
        nearest = sorted(by_folded, key=lambda name: (name[:3] != word[:3], name[-3:] != word[-3:]))
        by_folded = {name: by_folded[name] for name in nearest[:50]}
    matches = difflib.get_close_matches(word.casefold()[:100], by_folded, n=1, cutoff=0.65)
    return by_folded[matches[0]] if matches else None


def meant_names(given: Collection[str], known: Collection[str]) -> set[str | None]:
    """Return the given names, plus the known names that they appear to misspell.

    Callers use this so that a misspelt name is not also reported as missing.
    """
    return {*given, *(closest(name, known) for name in given if name not in known)}


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """Suggest a fix for an unknown name: the likely spelling, or else the choices if few."""
    names = list(known)
    if match := closest(word, names):
        return f"did you mean `{match}`?"
    if 0 < len(names) <= 8:
        choices = "choose from " + ", ".join(f"`{name}`" for name in names)
        return f"{choices}, or {otherwise}" if otherwise else choices
    return otherwise
