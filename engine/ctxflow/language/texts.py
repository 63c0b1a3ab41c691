"""Parses expressions, and the texts of a step's messages."""

import json
import re
from pathlib import Path

from ctxflow.data import limits
from ctxflow.errors import InputError
from ctxflow.errors.diagnostics import Findings, Source
from ctxflow.language.document import Item
from ctxflow.language.input_types import resolve_path
from ctxflow.language.producer_calls import templates_in
from ctxflow.language.settings import count, name_at
from ctxflow.language.spec import MessageSpec, TemplateUse
from ctxflow.plugins.text_files import read_text
from ctxflow.templates.template import Template


def parse_messages(step: Item, folder: Path, findings: Findings) -> tuple[MessageSpec, ...]:
    parts = [
        ("system", step.child("system")),
        (None, step.child("history")),
        ("user", step if step.child("template") else step.child("prompt")),
    ]
    for index, message in enumerate(step.elements("messages")):
        if index and message.get("role") == "system":
            fix = "move its text into one system message at the top"
            findings.error(message.at, "only the first message can be `system`", fix)
        parts.append((message.get("role", "user"), message.child("content")))
        parts.append((None, message.child("history")))
    return tuple(
        MessageSpec(role, _template_use(item, findings) or parse_text(item, folder, findings))
        if role
        else MessageSpec(None, parse_expression(item, findings))
        for role, item in parts
        if item
    )


def parse_expression(item: Item, findings: Findings) -> Template:
    text = item.value if isinstance(item.value, str) else json.dumps(item.value)
    return Template.expression(text, item.locate, findings)


def parse_text(item: Item, folder: Path, findings: Findings) -> Template:
    """Parse a template that is written inline or as `{file: NAME}`."""
    if isinstance(item.value, str):
        if not item.style and re.search(r"\S #\S", item.at.line_text[item.at.column - 1 :]):
            message = "YAML takes the # on this line as a comment, and drops the rest"
            findings.warning(item.at, message, "put the text in quotes")
        return Template(item.value, item.locate, findings)
    source = Source("", "")
    if file := item.child("file"):
        path = resolve_path(file.value, folder)
        try:
            findings.files.add(path.absolute())
            source = Source(str(path), read_text(path, max_bytes=limits.YAML_BYTES))
        except InputError as error:
            findings.error(file.at, str(error), "paths are relative to the flow file")
    return Template(source.text, source.at, findings)


def _template_use(item: Item, findings: Findings) -> TemplateUse | None:
    name = name_at(item, "template")
    if name is None:
        return None
    given = list(item.entries("with"))
    return TemplateUse(
        name,
        arguments={key: templates_in(value, findings) for key, value, _ in given},
        positions={key: at for key, _, at in given},
        max_length=count(item, "max_length"),
    )
