"""Parses the file of one library template."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from ctxflow.errors.diagnostics import Diagnostic, Findings, Position, Source, suggest
from ctxflow.language.document import Item
from ctxflow.language.input_types import convert_input
from ctxflow.language.shape import check_shape
from ctxflow.language.yaml_reader import parse_yaml
from ctxflow.templates.analysis import ROOTS, RUN_FIELDS
from ctxflow.templates.environment import Placeholder
from ctxflow.templates.template import Locate, Template

BUILT_IN_VARIABLES = ("user", "session", "date", "time")
"""The variables that each run fills, unless the template declares its own of that name."""


@dataclass(frozen=True, slots=True)
class Variable:
    type: str
    required: bool
    default: Any
    description: str

    def convert(self, value: Any) -> Any:
        """Convert a value to this variable's type, or return the default for None.

        Raises ValueError with the rest of a sentence that begins with the variable's name.
        """
        if value is None and self.required:
            raise ValueError("has no value")
        if value is None:
            return self.default
        if self.type == "any" or isinstance(value, Placeholder):
            return value
        if self.type == "string" and type(value) in (int, float):
            return str(value)
        return convert_input(value, self.type, Path())


@dataclass(frozen=True, slots=True)
class LangfuseSource:
    name: str
    label: str | None
    cache_seconds: int


@dataclass(frozen=True, slots=True)
class Definition:
    """A library template, as its file declares it."""

    id: str
    name: str
    description: str
    version: str
    priority: int
    variables: Mapping[str, Variable]
    content: Template
    max_length: int | None
    remote: LangfuseSource | None
    source: str
    problems: tuple[Diagnostic, ...] = ()

    def with_content(self, text: str, source: str, version: str) -> "Definition":
        findings = Findings()
        content = _parse_content(text, Source(source, text).at, self.variables, findings)
        return replace(
            self, content=content, source=source, version=version, problems=findings.sorted()
        )


@lru_cache(maxsize=512)
def parse_definition(path: str, text: str) -> Definition:
    """Parse as much of a template file as possible. Its diagnostics go in `problems`."""
    findings, source = Findings(), Source(path, text)
    item = parse_yaml(source, findings) or Item({}, source.at(0), broken=True)
    check_shape(item, "template", findings)
    variables = {
        name: _parse_variable(name, own, at, findings)
        for name, own, at in item.entries("variables")
    }
    written = item.child("content") or Item("", item.at)
    id = item.get("id", "")
    version = item.child("version")
    if version and isinstance(version.value, float):  # YAML would read 1.10 as 1.1.
        version = replace(version, value=re.split(r"[\s,}]", _source_text(version))[0])
    return Definition(
        id=id,
        name=item.get("name", id),
        description=item.get("description", ""),
        version=str(version.value) if version else "1",
        priority=int(item.get("priority", 0)),
        variables=variables,
        content=_parse_content(written.value, written.locate, variables, findings),
        max_length=item.get("max_length"),
        remote=_parse_langfuse(item.child("langfuse"), id),
        source=path,
        problems=findings.sorted(),
    )


def _source_text(item: Item) -> str:
    return item.at.line_text[item.at.column - 1 :]


def _parse_langfuse(item: Item | None, id: str) -> LangfuseSource | None:
    if item is None or item.value is False:
        return None
    return LangfuseSource(
        item.get("name", id), item.get("label"), int(item.get("cache_seconds", 60))
    )


def _parse_variable(name: str, item: Item, at: Position, findings: Findings) -> Variable:
    if name in ROOTS:
        findings.error(at, f"`{name}` cannot be a variable", "give it another name")
    required = item.get("required", True) and "default" not in item.keys
    variable = Variable(item.get("type", "string"), required, None, item.get("description", ""))
    if item.get("default") is None:
        return variable
    try:
        return replace(variable, default=variable.convert(item.get("default")))
    except ValueError as error:
        fix = "change the default, or the variable's `type`"
        findings.error(item.value["default"].at, f"the default of `{name}` {error}", fix)
        return variable


def _parse_content(
    text: str, locate: Locate, variables: Mapping[str, Variable], findings: Findings
) -> Template:
    known = [*variables, *BUILT_IN_VARIABLES]
    content = Template(text, locate, findings, variables=known)
    for reference in content.references:
        root, field = reference.root, "".join(reference.path[:1])
        if root == "run" and field and field not in RUN_FIELDS:
            findings.error(
                reference.at, f"`run` has no field `{field}`", suggest(field, RUN_FIELDS)
            )
        elif root in ROOTS and root not in ("run", "now"):
            fix = "declare a variable, and fill it in the step's `with`"
            findings.error(reference.at, f"a library template cannot read `{root}`", fix)
        elif root not in (*known, *ROOTS):
            fix = suggest(root, variables, "declare it under `variables`")
            findings.error(reference.at, f"unknown variable `{root}`", fix)
    if near := re.search(rf"(?<!\{{)\{{ *({'|'.join(map(re.escape, known))}) *\}}(?!\}})", text):
        fix = f"write {{{{ {near[1]} }}}}, with two braces on each side"
        findings.warning(locate(near.start()), "this is sent as it is, not filled in", fix)
    return content
