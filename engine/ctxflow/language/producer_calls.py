"""Parses `use` and `with`: finds the plugin, and checks the arguments against its signature."""

import re
from collections.abc import Iterable
from typing import Any, TypeVar

from ctxflow.data.values import describe
from ctxflow.errors.diagnostics import Findings, closest, suggest
from ctxflow.language.document import Item
from ctxflow.plugins.declared import Plugin
from ctxflow.plugins.producer import Producer
from ctxflow.plugins.registry import PluginError, Registry
from ctxflow.plugins.signature import Parameter
from ctxflow.plugins.tool import Tool
from ctxflow.templates.analysis import ROOTS
from ctxflow.templates.template import Template

P = TypeVar("P", bound=Plugin)

_WRONG_KIND_FIXES = {
    "producer": "that is a tool; call it from a step, with `tool:` or `tools:`",
    "tool": "that is a producer; fill a slot with it, with `use:`",
}
_LOOKS_LIKE_TEMPLATE = re.compile(rf"\{{%|\{{\{{[^{{}}]*?\b({'|'.join(ROOTS)})\b")


def templates_in(item: Item, findings: Findings) -> Any:
    """Return the item as plain data, with each string that has Jinja tags as a `Template`."""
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


def find_plugin(
    use: Item, kind: type[P], registry: Registry, findings: Findings, others: Iterable[str] = ()
) -> P | None:
    """Return the plugin that `use` names, or report it as unknown and return None.

    `others` are further names to suggest for a misspelling.
    """
    try:
        plugin = registry.find(use.value, kind)
    except PluginError as error:
        findings.error(use.at, str(error), error.fix)
        return None
    if plugin is None and registry.complete:
        fix = f"mark it with @ctxflow.{kind.kind} and list its file in `plugins`, or install it"
        if use.value in registry.names(Producer if kind is Tool else Tool):
            fix = _WRONG_KIND_FIXES[kind.kind]
        elif match := closest(use.value, [*registry.names(kind), *others]):
            fix = f"did you mean `{match}`?"
        findings.error(use.at, f"unknown {kind.kind} `{use.value}`", fix)
    return plugin


def parse_arguments(
    call: Item, plugin: Plugin | None, findings: Findings, supplied: Iterable[str] = ()
) -> dict[str, Any]:
    """Parse and check a call's `with`. `supplied` names arguments that come from elsewhere."""
    arguments = {}
    for name, item, _at in call.entries("with"):
        parameter = plugin.signature.parameters.get(name) if plugin else None
        if parameter and parameter.verbatim:
            _refuse_template(parameter, item, findings)
            arguments[name] = item.plain()
        else:
            arguments[name] = templates_in(item, findings)
        if parameter and not item.broken and not isinstance(arguments[name], Template):
            _check_literal(parameter, item, findings)
    if plugin and ("with" not in call.value or call.child("with")):
        _check_names(call, plugin, {*supplied}, findings)
    return arguments


def _refuse_template(parameter: Parameter, item: Item, findings: Findings) -> None:
    if isinstance(item.value, str) and (tag := _LOOKS_LIKE_TEMPLATE.search(item.value)):
        message = f"`{parameter.name}` is never filled in as a template"
        findings.error(item.locate(tag.start()), message, parameter.verbatim or "")


def _check_literal(parameter: Parameter, item: Item, findings: Findings) -> None:
    if not parameter.accepts(item.plain()):
        message = f"`{parameter.name}` must be {parameter.wanted}, not {describe(item.plain())}"
        quote = "string" in parameter.kinds and isinstance(item.value, int | float)
        fix = "put it in quotes" if quote else f"give it {parameter.wanted}"
        findings.error(item.at, message, fix)


def _check_names(call: Item, plugin: Plugin, given: set[str | None], findings: Findings) -> None:
    parameters, label = plugin.signature.parameters, f"{plugin.kind} `{plugin.name}`"
    for name, _item, at in call.entries("with"):
        given.add(name)
        is_context = name == plugin.signature.context_name
        if is_context or (name not in parameters and not plugin.signature.has_kwargs):
            given.add(closest(name, parameters))
            fix = suggest(name, parameters, "remove it")
            findings.error(at, f"{label} has no argument `{name}`", fix)
    for name, parameter in parameters.items():
        if parameter.required and name not in given:
            at = (call.value.get("use") or call.value["tool"]).at
            findings.error(at, f"{label} needs the argument `{name}`", f"add `{name}` under `with`")
