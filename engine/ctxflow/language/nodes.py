"""Parses slots and steps, including those inside loops."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ctxflow.errors.diagnostics import Findings, Position
from ctxflow.language import settings, spec
from ctxflow.language.conversation import parse_publish
from ctxflow.language.document import Item
from ctxflow.language.producer_calls import find_plugin, parse_arguments, templates_in
from ctxflow.language.reply_checks import parse_checks
from ctxflow.language.reply_schemas import parse_schema
from ctxflow.language.step_kinds import check_kind
from ctxflow.language.texts import parse_expression, parse_messages, parse_text
from ctxflow.language.tools import ToolParser
from ctxflow.plugins.outside import OUTSIDE
from ctxflow.plugins.producer import Producer
from ctxflow.plugins.registry import Registry

_DEFAULT_CONCURRENCY = 8
_DEFAULT_OUTSIDE_TIMEOUT = 30.0
_DEFAULT_REPAIRS = 2
_DEFAULT_MAX_ROUNDS = 10
_DEFAULT_MAX_RESULT_TOKENS = 4000


class NodeParser:
    def __init__(
        self,
        head: spec.FlowSpec,
        folder: Path,
        registry: Registry,
        findings: Findings,
        read_sub_flow: Callable[[Item], spec.FlowSpec | None],
    ) -> None:
        """`head` is the flow without its nodes. `folder` is its folder as the user wrote it."""
        self._head = head
        self._folder = folder
        self._registry = registry
        self._findings = findings
        self._read_sub_flow = read_sub_flow
        self._tools = ToolParser(head.servers, registry, findings)

    def body(self, item: Item, output: spec.OutputSpec) -> spec.FlowSpec:
        """Return the flow with the item's `slots` and `steps`, and with this output."""
        steps = {entry[0]: self._step(*entry) for entry in item.entries("steps")}
        # The pairs are reversed so that the first step that reads a slot wins.
        models = dict(reversed(list(_slot_readers(steps))))
        slots = {
            name: self._slot(name, slot, at, models.get(name, "default"))
            for name, slot, at in item.entries("slots")
        }
        return replace(self._head, slots=slots, steps=steps, output=output)

    def _task_fields(self, item: Item, timeout: float, retries: int) -> dict[str, Any]:
        when = item.child("when")
        return {
            "read_options": spec.ReadOptions(**settings.read_options(item)),
            "when": when and parse_expression(when, self._findings),
            "needs": tuple(spec.Name(need.value, need.at) for need in item.elements("needs")),
            "timeout": settings.durations(item, "timeout").get("timeout", timeout),
            "retry": settings.retry(item.child("retry"), retries),
            "cache": settings.cache(item.child("cache")),
            "publish": parse_publish(item.child("publish")),
        }

    def source(self, item: Item) -> spec.SlotSpec:
        """Parse `conversation.source`, which is written like a slot."""
        return replace(
            self._slot("", item, item.at, "default"), id="conversation.source", lazy=False
        )

    def _slot(self, name: str, item: Item, at: Position, tokenizer_model: str) -> spec.SlotSpec:
        use, value = item.child("use"), item.child("value")
        producer = find_plugin(use, Producer, self._registry, self._findings) if use else None
        slot = spec.SlotSpec(
            id=f"slots.{name}",
            at=at,
            producer=producer,
            arguments=parse_arguments(item, producer, self._findings),
            value=value and templates_in(value, self._findings),
            lazy=item.get("lazy", bool(producer and producer.lazy)),
            max_tokens=settings.count(item, "max_tokens"),
            tokenizer_model=tokenizer_model,
            **self._task_fields(item, timeout=300.0, retries=0),
        )
        if item.child("outside"):
            timeout = slot.timeout if item.child("timeout") else _DEFAULT_OUTSIDE_TIMEOUT
            slot = replace(
                slot, producer=OUTSIDE, arguments={"slot": name}, timeout=timeout, cache=None
            )
        if producer and slot.cache:
            # Compute the digest now, while the files on disk still match the loaded code.
            producer.code_digest  # noqa: B018
            if slot.cache.scope == "shared" and producer.signature.context_name:
                message = f"`{producer.name}` takes the run context, so its value cannot be shared"
                at = item.value["cache"].value["scope"].at
                self._findings.error(at, message, "use `scope: user` or `scope: session`")
        return slot

    def _step(self, name: str, item: Item, at: Position) -> spec.Step:
        check_kind(item, self._findings)
        own: dict[str, Any] = {
            "id": f"steps.{name}",
            "at": at,
            "overrides": settings.overrides(item),
        }
        step: spec.Step
        if loop := item.child("repeat"):
            step = self._repeat(loop, own | self._task_fields(item, timeout=math.inf, retries=0))
        elif item.child("flow"):
            step = self._sub_flow(item, own | self._task_fields(item, timeout=math.inf, retries=0))
        elif item.child("tool"):
            common = self._task_fields(item, timeout=600.0, retries=0)
            step = spec.ToolStepSpec(call=self._tools.called(item), **own, **common)
        elif question := item.child("ask"):
            common = self._task_fields(item, timeout=math.inf, retries=0)
            step = self._ask(item, question, own | common)
        else:
            step = self._model_step(item, own | self._task_fields(item, timeout=600.0, retries=2))
        return self._for_each(step, item) if item.child("for_each") else step

    def _model_step(self, item: Item, common: dict[str, Any]) -> spec.StepSpec:
        model = settings.name_at(item, "model") or spec.Name("default", common["at"])
        attach = item.child("attach")
        return spec.StepSpec(
            model=model,
            parameters=settings.model_parameters(item),
            messages=parse_messages(item, self._folder, self._findings),
            window=settings.count(item, "window"),
            schema=parse_schema(item.child("schema"), self._folder, self._findings),
            checks=tuple(parse_checks(item, model, self._folder, self._registry, self._findings)),
            repairs=int(item.get("repairs", _DEFAULT_REPAIRS)),
            repairs_at=item.keys["repairs"] if item.child("repairs") else None,
            tools=tuple(self._tools.offered(item)),
            max_rounds=int(item.get("max_rounds", _DEFAULT_MAX_ROUNDS)),
            max_result_tokens=int(item.get("max_result_tokens", _DEFAULT_MAX_RESULT_TOKENS)),
            join_late=item.get("join_late", False),
            summarise=item.get("summarise", True),
            attach=[templates_in(attach, self._findings)] if attach else None,
            relay=item.get("relay", False),
            **common,
        )

    def _ask(self, item: Item, question: Item, common: dict[str, Any]) -> spec.AskStepSpec:
        default, common["read_options"] = common["read_options"].default, spec.ReadOptions()
        return spec.AskStepSpec(
            question=parse_text(question, self._folder, self._findings),
            schema=parse_schema(item.child("schema"), self._folder, self._findings),
            default=default,
            default_at=(item.child("default") or item).at,
            **common,
        )

    def _repeat(self, loop: Item, common: dict[str, Any]) -> spec.RepeatSpec:
        until = loop.child("until")
        value = {"until": parse_expression(until, self._findings)} if until else {}
        output = spec.OutputSpec(id=spec.OUTPUT, at=(until or loop).at, value=value)
        return spec.RepeatSpec(
            body=self.body(loop, output),
            max_rounds=int(loop.get("max", 1)),
            keeps_last_round=loop.get("on_max", "fail" if until else "keep") == "keep",
            **common,
        )

    def _sub_flow(self, item: Item, common: dict[str, Any]) -> spec.SubFlowSpec:
        flow, given = self._read_sub_flow(item.value["flow"]), list(item.entries("with"))
        return spec.SubFlowSpec(
            body=flow or self._head,
            path=spec.Name(item.value["flow"].value, item.value["flow"].at),
            is_parsed=flow is not None,
            arguments={name: templates_in(value, self._findings) for name, value, _ in given},
            positions={name: at for name, _, at in given},
            **common,
        )

    def _for_each(self, step: spec.Step, item: Item) -> spec.ForEachSpec:
        """Wrap a step in a `for_each`.

        The read options, `when`, `needs` and `publish` apply to the `for_each` as a whole. The
        other settings apply to each item.
        """
        inner = replace(step, read_options=spec.ReadOptions(), when=None, needs=(), publish=None)
        parse = templates_in if isinstance(item.get("for_each"), list) else parse_expression
        return spec.ForEachSpec(
            **{key: getattr(step, key) for key in ("id", "at", "read_options", "when", "needs")},
            overrides=step.overrides,
            publish=step.publish,
            timeout=math.inf,
            retry=spec.Retry(0),
            cache=None,
            body=replace(self._head, steps={step.name: inner}),
            items=parse(item.value["for_each"], self._findings),
            concurrency=int(item.get("concurrency", _DEFAULT_CONCURRENCY)),
            on_error=item.get("on_error", "fail"),
        )


def _slot_readers(steps: dict[str, spec.Step]) -> Iterator[tuple[str, str]]:
    """Yield the name of each slot that a model step reads, with the name of that step's model."""
    for step in steps.values():
        if isinstance(step, spec.StepSpec):
            read = (each for each in step.body_references() if each.root == "slots" and each.path)
            yield from ((each.path[0], step.model.text) for each in read)
        elif isinstance(step, spec.ForEachSpec | spec.RepeatSpec):
            yield from _slot_readers(step.body.steps)
