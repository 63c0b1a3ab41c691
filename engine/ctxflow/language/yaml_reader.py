"""Reads YAML with the scalars of version 1.2, keeping positions and refusing runaway input.

The document is built from the parser's events: PyYAML's own composer recurses without bound
and lets duplicate keys and exploding aliases through.
"""

import math
import re
from pathlib import Path
from typing import Any

import yaml

from ctxflow.data import limits
from ctxflow.errors import InputError
from ctxflow.errors.diagnostics import Findings, Position, Source
from ctxflow.language.document import Item
from ctxflow.plugins.text_files import read_text

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_KEYWORD_VALUES = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?[0-9]{1,100}|(0o[0-7]{1,100}|0x[0-9a-fA-F]{1,100})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]{1,100}(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
_QUOTE_TEMPLATE = 'put the template in quotes, as in "{{ inputs.name }}"; YAML reads { as a mapping'
_TOO_DEEP = f"nesting is over the limit of {limits.NESTING} levels"
# These patterns are tried in order on the lines that the parser's error points at.
_LIKELY_FIXES = (
    (r"\\u[dD][89abAB]", "write the character itself; YAML has no surrogate pairs"),
    (r"^```", "remove the ``` lines around the text"),
    (r"^\s*(//|/\*)", "remove the comment, or begin it with #"),
    (
        r"^[^:#]*:[\xa0\u3000]",
        "put a plain space after the colon, not a no-break or full-width one",
    ),
    (r"^\s*\t", "indent with spaces, not tabs"),
    (r"(:\s+|-\s+|\[\s*|,\s*)\{[{%]", _QUOTE_TEMPLATE),
    (r"^[^:#]*：", "use a plain colon and a space (: ) after a key, not the full-width ："),
    (r"^\s*[\u3000\xa0]", "indent with plain spaces; this line has a full-width or no-break one"),
    (r"^\s*[\w-]+:\s+[^\s\"'{\[|>].*:(\s|$)", "put quotes around text that contains `: `"),
    (r"^\s*[\w-]+:\S", "put a space after the colon"),
    (r'"[^"]*\\[^\s0abtnvfre"/\\xuU]|"[A-Z]:\\', "use single quotes around text with backslashes"),
)


class _FatalError(Exception):
    """The rest of the file cannot be read. Its arguments are a position, message and fix."""


def read_yaml(path: Path, findings: Findings) -> Item | None:
    """Return the document in a file, or None if it could not be read at all."""
    findings.files.add(path.absolute())
    try:
        source = Source(str(path), read_text(path, max_bytes=limits.YAML_BYTES))
    except InputError as error:
        findings.error(Position(Source(str(path), "")), str(error))
        return None
    return parse_yaml(source, findings)


def parse_yaml(source: Source, findings: Findings) -> Item | None:
    builder = _Builder(source, findings)
    try:
        return builder.document()
    except _FatalError as halted_by:
        findings.error(*halted_by.args)
    except yaml.MarkedYAMLError as error:
        at, message, fix = _explain(error, source)
        # An unquoted template on this line has already been reported, and is the cause.
        if at.line not in builder.unquoted_lines:
            findings.error(at, message, fix)
    except yaml.YAMLError as error:
        bad = _UNPRINTABLE.search(source.text)
        problem = f"the control character U+{ord(bad[0]):04X}" if bad else str(error)
        findings.error(source.at(bad.start() if bad else 0), f"YAML: {problem}", "remove it")
    return None


def _explain(error: yaml.MarkedYAMLError, source: Source) -> tuple[Position, str, str]:
    marks = [mark for mark in (error.problem_mark, error.context_mark) if mark]
    if re.search("simple key|quoted scalar|flow (sequence|mapping)", error.context or ""):
        marks.reverse()  # The parser notices these errors some lines after they begin.
    places = [Position(source, mark.line + 1, mark.column + 1) for mark in marks]
    message = f"YAML: {error.problem}" + (f" {error.context}" if error.context else "")
    if "nesting depth" in message:  # libyaml looks ahead, so it hits its own limit before ours.
        return places[0], _TOO_DEEP, "flatten it"
    above = Position(source, max(places[0].line - 1, 1))
    for place in (*places, above):
        for pattern, fix in _LIKELY_FIXES:
            if re.search(pattern, place.line_text[:1000]):
                return place if place is above else places[0], message, fix
    return places[0], message, "check the indentation, quotes and brackets here and just above"


def _plain_scalar(text: str) -> Any:
    if text in _KEYWORD_VALUES:
        return _KEYWORD_VALUES[text]
    if match := _INTEGER.fullmatch(text):
        return int(text, 0 if match[1] else 10)
    if _FLOAT.fullmatch(text) and math.isfinite(number := float(text)):
        return number
    return text


class _Builder:
    """Builds `Item`s from the parser's events, counting the size with aliases expanded."""

    def __init__(self, source: Source, findings: Findings) -> None:
        self._source = source
        self._findings = findings
        self._events = yaml.parse(source.text, Loader=_LOADER)
        self._anchors: dict[str, tuple[Item, int, int, int]] = {}
        self._values = 0
        self._characters = 0
        self._deepest = 0
        self.unquoted_lines: set[int] = set()

    def document(self) -> Item:
        found = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                item = self._item(next(self._events), 0)
                if found and item.value is not None:
                    fix = "remove the `---` line, or move what follows it to another file"
                    raise _FatalError(self._at(event), "the file has a second YAML document", fix)
                found = found or item
        return found or Item(None, Position(self._source))

    def _at(self, event: Any) -> Position:
        return Position(self._source, event.start_mark.line + 1, event.start_mark.column + 1)

    def _item(self, event: Any, depth: int) -> Item:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        at = self._at(event)
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = 0
        self._count(at, 1, len(getattr(event, "value", "")), depth)
        if isinstance(event, yaml.ScalarEvent):
            is_plain = not event.style and event.tag is None
            value = _plain_scalar(event.value) if is_plain else event.value
            item = Item(value, at, style=event.style or "")
        elif isinstance(event, yaml.SequenceStartEvent):
            item = Item([], at)
            while not isinstance(inner := next(self._events), yaml.SequenceEndEvent):
                item.value.append(self._item(inner, depth + 1))
        else:
            item = self._mapping(at, depth)
        if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            self._findings.error(at, "YAML tags are not supported", "quote text that begins with !")
            item.broken = True
        if event.anchor:
            size = (self._values - values, self._characters - characters, self._deepest - depth)
            self._anchors[event.anchor] = (item, *size)
        self._deepest = max(deepest, self._deepest)
        return item

    def _alias(self, event: Any, depth: int) -> Item:
        if event.anchor not in self._anchors:
            message = f"the alias `*{event.anchor}` is unknown here, or refers to itself"
            fix = f"define `&{event.anchor}` above it, or quote text that begins with *"
            raise _FatalError(self._at(event), message, fix)
        item, values, characters, height = self._anchors[event.anchor]
        self._count(self._at(event), values, characters, depth + height)
        return item

    def _count(self, at: Position, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > limits.NESTING:
            raise _FatalError(at, _TOO_DEEP, "flatten it")
        if self._values > limits.YAML_VALUES or self._characters > limits.YAML_EXPANDED_CHARACTERS:
            message = (
                f"with its aliases expanded, the file is over the limit of {limits.YAML_VALUES:,} "
                f"values or {limits.YAML_EXPANDED_CHARACTERS:,} characters"
            )
            raise _FatalError(at, message, "move large data to a file that a slot reads")

    def _mapping(self, at: Position, depth: int) -> Item:
        mapping = Item({}, at)
        merged: list[Item] = []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._item(event, depth + 1)
            value = self._item(next(self._events), depth + 1)
            if isinstance(key.value, dict | list):
                self._findings.error(
                    at, "a value that begins with {{ needs quotes", _QUOTE_TEMPLATE
                )
                self.unquoted_lines.add(at.line)
                mapping.broken = True
                continue
            name = getattr(event, "value", str(key.value))
            if name == "<<" and not key.style:
                merged += value.value if isinstance(value.value, list) else [value]
            elif name in mapping.value:
                fix = f"remove or rename one; the first is on line {mapping.keys[name].line}"
                self._findings.error(key.at, f"duplicate key `{name}`", fix)
            else:
                mapping.value[name], mapping.keys[name] = value, key.at
        for other in merged:
            self._merge(other, mapping)
        return mapping

    def _merge(self, other: Item, into: Item) -> None:
        if not isinstance(other.value, dict):
            self._findings.error(other.at, "`<<` merges mappings only", "give it a mapping's alias")
            return
        for name, value in other.value.items():
            into.value.setdefault(name, value)
            into.keys.setdefault(name, other.keys[name])
