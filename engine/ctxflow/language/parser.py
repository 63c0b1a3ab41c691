"""Turns a document of the right shape into a `FlowSpec`.

It builds what it can of a faulty document, so that the checks after it still have their say.
"""

import json
import os
import re
from pathlib import Path
from typing import Any

from ctxflow import limits
from ctxflow.diagnostics import Findings, Position, Source
from ctxflow.durations import parse_duration
from ctxflow.errors import InputError
from ctxflow.language import spec
from ctxflow.language.conversation import parse_conversation, parse_publish
from ctxflow.language.document import Item
from ctxflow.language.input_types import convert_input, resolve_path
from ctxflow.language.producer_calls import find_producer, parse_arguments, templates_in
from ctxflow.plugins.registry import PluginError, Registry
from ctxflow.templates.template import Template
from ctxflow.textfiles import read_text
from ctxflow.values import freeze

_MODEL_PARAMETERS = {
    "temperature": float,
    "top_p": float,
    "max_output_tokens": int,
    "stop": list,
    "seed": int,
    "reasoning_effort": str,
}


class Parser:
    def __init__(self, path: Path, findings: Findings, *, import_plugins: bool) -> None:
        self._path = path
        self._folder = path.absolute().parent
        self._findings = findings
        self._import_plugins = import_plugins
        self._registry = Registry()
        self._reading_models: dict[str, str] = {}

    def flow(self, document: Item) -> spec.FlowSpec:
        for plugin in document.elements("plugins"):
            self._plugin(plugin)
        output = document.child("output")
        name = document.get("name", os.fsencode(self._path.stem).decode(errors="replace"))
        steps = {entry[0]: self._step(*entry) for entry in document.entries("steps")}
        self._reading_models = {
            reference.path[0]: step.model.text
            for step in reversed(steps.values())
            for reference in step.body_references()
            if reference.root == "slots" and reference.path
        }
        return spec.FlowSpec(
            name=name,
            agent=document.get("agent", name),
            conversation=parse_conversation(document.child("conversation")),
            folder=self._folder,
            secrets=tuple(item.value for item in document.elements("secrets")),
            inputs={name: self._input(name, item) for name, item, _ in document.entries("inputs")},
            models={name: _model(item) for name, item, _ in document.entries("models")},
            slots={entry[0]: self._slot(*entry) for entry in document.entries("slots")},
            steps=steps,
            output=spec.OutputSpec(
                id=spec.OUTPUT,
                at=document.keys.get("output", document.at),
                value=output and templates_in(output, self._findings),
            ),
        )

    def _plugin(self, item: Item) -> None:
        try:
            path = resolve_path(item.value, self._folder)
            self._registry.add_file(path, run_it=self._import_plugins)
        except PluginError as error:
            self._findings.error(item.at, str(error), error.fix)

    def _input(self, name: str, item: Item) -> spec.InputSpec:
        kind, default = item.get("type", "string"), item.get("default")
        if default is not None and ("type" not in item.keys or item.child("type")):
            try:
                default = convert_input(default, kind, self._folder)
            except ValueError as error:
                at, fix = item.value["default"].at, "change the default, or the input's `type`"
                self._findings.error(at, f"the default of `{name}` {error}", fix)
        required = item.get("required", True) and "default" not in item.keys
        return spec.InputSpec(
            kind, required, default, item.get("description", ""), bool(item.get("remember"))
        )

    def _common(self, item: Item, timeout: float, retries: int) -> dict[str, Any]:
        when = item.child("when")
        return {
            "terms": spec.Terms(**_terms(item)),
            "when": when and self._expression(when),
            "needs": tuple(spec.Name(need.value, need.at) for need in item.elements("needs")),
            "timeout": _durations(item, "timeout").get("timeout", timeout),
            "retry": _retry(item.child("retry"), retries),
            "cache": _cache(item.child("cache")),
        }

    def _slot(self, name: str, item: Item, at: Position) -> spec.SlotSpec:
        use, value = item.child("use"), item.child("value")
        producer = find_producer(use, self._registry, self._findings) if use else None
        slot = spec.SlotSpec(
            id=f"slots.{name}",
            at=at,
            producer=producer,
            arguments=parse_arguments(item, producer, self._findings),
            value=value and templates_in(value, self._findings),
            lazy=item.get("lazy", False),
            max_tokens=_count(item, "max_tokens"),
            counted_by=self._reading_models.get(name, "default"),
            **self._common(item, timeout=300.0, retries=0),
        )
        if producer and slot.cache:
            producer.code_digest  # noqa: B018  (taken now, while the files match the loaded code)
            if slot.cache.scope == "shared" and producer.signature.context_name:
                message = f"`{producer.name}` takes the run context, so its value cannot be shared"
                at = item.value["cache"].value["scope"].at
                self._findings.error(at, message, "use `scope: user` or `scope: session`")
        return slot

    def _step(self, name: str, item: Item, at: Position) -> spec.StepSpec:
        model = item.child("model")
        return spec.StepSpec(
            id=f"steps.{name}",
            at=at,
            model=spec.Name(model.value, model.at) if model else spec.Name("default", at),
            parameters=_model_parameters(item),
            messages=self._messages(item),
            window=_count(item, "window"),
            publish=parse_publish(item.child("publish")),
            overrides={
                f"slots.{slot}": spec.Override(slot_at, _terms(changes))
                for slot, changes, slot_at in item.entries("slots")
            },
            **self._common(item, timeout=600.0, retries=2),
        )

    def _messages(self, step: Item) -> tuple[spec.MessageSpec, ...]:
        parts = [
            ("system", step.child("system")),
            (None, step.child("history")),
            ("user", step.child("prompt")),
        ]
        for index, message in enumerate(step.elements("messages")):
            if index and message.get("role") == "system":
                fix = "move its text into one system message at the top"
                self._findings.error(message.at, "only the first message can be `system`", fix)
            parts.append((message.get("role", "user"), message.child("content")))
            parts.append((None, message.child("history")))
        return tuple(
            spec.MessageSpec(role, self._text(item) if role else self._expression(item))
            for role, item in parts
            if item
        )

    def _expression(self, item: Item) -> Template:
        text = item.value if isinstance(item.value, str) else json.dumps(item.value)
        return Template.expression(text, item.locate, self._findings)

    def _text(self, item: Item) -> Template:
        if isinstance(item.value, str):
            if not item.style and re.search(r"\S #\S", item.at.line_text[item.at.column - 1 :]):
                message = "YAML takes the # on this line as a comment, and drops the rest"
                self._findings.warning(item.at, message, "put the text in quotes")
            return Template(item.value, item.locate, self._findings)
        source = Source("", "")
        if file := item.child("file"):
            path = resolve_path(file.value, self._path.parent)
            try:
                source = Source(str(path), read_text(path, max_bytes=limits.YAML_BYTES))
            except InputError as error:
                self._findings.error(file.at, str(error), "paths are relative to the flow file")
        return Template(source.text, source.at, self._findings)


def _durations(item: Item, *keys: str) -> dict[str, Any]:
    return {key: parse_duration(item.get(key)) for key in keys if item.child(key)}


def _count(item: Item, key: str) -> int | None:
    return int(item.get(key)) if item.child(key) else None


def _terms(item: Item) -> dict[str, Any]:
    given = {
        key: freeze(item.get(key)) for key in ("required", "default", "priority") if item.child(key)
    }
    return given | _durations(item, "wait")


def _retry(item: Item | None, default: int) -> spec.Retry:
    if item is None:
        return spec.Retry(default)
    if isinstance(item.value, dict):
        return spec.Retry(int(item.get("times", default)), **_durations(item, "delay", "max_delay"))
    return spec.Retry(int(item.value))


def _cache(item: Item | None) -> spec.CachePolicy | None:
    if item is None or item.value is False:
        return None
    return spec.CachePolicy(scope=item.get("scope", "user"), **_durations(item, "ttl", "stale"))


def _model_parameters(item: Item) -> dict[str, Any]:
    return {key: kind(item.get(key)) for key, kind in _MODEL_PARAMETERS.items() if item.child(key)}


def _model(item: Item) -> spec.ModelSpec:
    if isinstance(item.value, str):
        return spec.ModelSpec(item.value)
    return spec.ModelSpec(
        model=item.get("model"),
        api_base=item.get("api_base"),
        parameters=_model_parameters(item),
        concurrency=item.get("concurrency"),
        window=_count(item, "window"),
        fallbacks=tuple(spec.Name(each.value, each.at) for each in item.elements("fallbacks")),
    )
