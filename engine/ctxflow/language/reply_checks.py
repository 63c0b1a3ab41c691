"""Parses a step's `checks`."""

import re
from collections.abc import Iterator
from pathlib import Path

from ctxflow.errors.diagnostics import Findings
from ctxflow.language import spec
from ctxflow.language.document import Item
from ctxflow.language.producer_calls import find_plugin, parse_arguments
from ctxflow.language.settings import name_at
from ctxflow.language.spec import REGEX_ERRORS
from ctxflow.language.texts import parse_text
from ctxflow.plugins.producer import Producer
from ctxflow.plugins.registry import Registry


def parse_checks(
    step: Item, model: spec.Name, folder: Path, registry: Registry, findings: Findings
) -> Iterator[spec.Check]:
    for item in step.elements("checks"):
        if pattern := item.child("regex") or item.child("not_regex"):
            try:
                compiled = re.compile(pattern.value, re.MULTILINE)
            except REGEX_ERRORS as error:
                fix = "write it as Python's `re` takes it, in single quotes"
                findings.error(pattern.at, f"this is not a regular expression: {error}", fix)
            else:
                yield spec.RegexCheck(compiled, "regex" in item.value, item.get("message"))
        elif item.child("parses"):
            yield spec.SyntaxCheck(None if item.get("parses") is True else item.get("parses"))
        elif rubric := item.child("judge"):
            judge = name_at(item, "model") or model
            yield spec.JudgeCheck(parse_text(rubric, folder, findings), judge)
        elif use := item.child("use"):
            producer = find_plugin(use, Producer, registry, findings)
            arguments = parse_arguments(item, producer, findings, supplied=spec.REPLY_FIELDS)
            if producer and producer.signature.parameters.keys().isdisjoint(spec.REPLY_FIELDS):
                fix = "give it a parameter named `text`, `code`, `blocks` or `data`"
                findings.error(use.at, f"`{producer.name}` would never see the reply", fix)
            if producer:
                if step.child("cache"):
                    # Compute the digest now, while the files on disk still match the loaded code.
                    producer.code_digest  # noqa: B018
                yield spec.PluginCheck(producer, arguments)
