"""A slot's `use` and `with`: finding the producer, and holding the arguments to its signature."""

import re
from collections.abc import Iterable
from typing import Any

from ctxflow.diagnostics import Findings, closest, suggest
from ctxflow.language.document import Item
from ctxflow.plugins.producer import Producer
from ctxflow.plugins.registry import PluginError, Registry
from ctxflow.plugins.signature import Parameter
from ctxflow.templates.analysis import ROOTS
from ctxflow.templates.template import Template
from ctxflow.values import describe

_MEANT_AS_TEMPLATE = re.compile(rf"\{{%|\{{\{{[^{{}}]*?\b({'|'.join(ROOTS)})\b")


def templates_in(item: Item, findings: Findings) -> Any:
    """The item as lists and mappings in which text with tags has become a template."""
    if item.broken:
        return None
    if isinstance(item.value, dict):
        return {key: templates_in(inner, findings) for key, inner in item.value.items()}
    if isinstance(item.value, list):
        return [templates_in(inner, findings) for inner in item.value]
    if not isinstance(item.value, str):
        return item.value
    template = Template(item.value, item.locate, findings)
    return item.value if template.is_constant else template


def find_producer(use: Item, registry: Registry, findings: Findings) -> Producer | None:
    try:
        producer = registry.find(use.value)
    except PluginError as error:
        findings.error(use.at, str(error), error.fix)
        return None
    if producer is None and registry.complete:
        fix = "mark it with @ctxflow.producer and list its file in `plugins`, or install it"
        if match := closest(use.value, registry.names()):
            fix = f"did you mean `{match}`?"
        findings.error(use.at, f"unknown producer `{use.value}`", fix)
    return producer


def parse_arguments(
    slot: Item, producer: Producer | None, findings: Findings, supplied: Iterable[str] = ()
) -> dict[str, Any]:
    """`supplied` names arguments that need not be in `with`."""
    arguments = {}
    for name, item, _at in slot.entries("with"):
        parameter = producer.signature.parameters.get(name) if producer else None
        if parameter and parameter.verbatim:
            _refuse_template(parameter, item, findings)
            arguments[name] = item.plain()
        else:
            arguments[name] = templates_in(item, findings)
        if parameter and not item.broken and not isinstance(arguments[name], Template):
            _check_literal(parameter, item, findings)
    if producer and ("with" not in slot.value or slot.child("with")):
        _check_names(slot, producer, {*supplied}, findings)
    return arguments


def _refuse_template(parameter: Parameter, item: Item, findings: Findings) -> None:
    if isinstance(item.value, str) and (tag := _MEANT_AS_TEMPLATE.search(item.value)):
        message = f"`{parameter.name}` is never filled in as a template"
        findings.error(item.locate(tag.start()), message, parameter.verbatim or "")


def _check_literal(parameter: Parameter, item: Item, findings: Findings) -> None:
    if not parameter.accepts(item.plain()):
        message = f"`{parameter.name}` must be {parameter.wanted}, not {describe(item.plain())}"
        quote = "string" in parameter.kinds and isinstance(item.value, int | float)
        fix = "put it in quotes" if quote else f"give it {parameter.wanted}"
        findings.error(item.at, message, fix)


def _check_names(
    slot: Item, producer: Producer, given: set[str | None], findings: Findings
) -> None:
    parameters = producer.signature.parameters
    for name, _item, at in slot.entries("with"):
        given.add(name)
        is_context = name == producer.signature.context_name
        if is_context or (name not in parameters and not producer.signature.takes_any):
            given.add(closest(name, parameters))
            message = f"producer `{producer.name}` has no argument `{name}`"
            findings.error(at, message, suggest(name, parameters, "remove it"))
    for name, parameter in parameters.items():
        if parameter.required and name not in given:
            message = f"producer `{producer.name}` needs the argument `{name}`"
            findings.error(slot.value["use"].at, message, f"add `{name}` under `with`")
