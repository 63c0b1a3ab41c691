"""Computes what a record keeps of its flow: a hash, and the shape of the graph."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ctxflow.graph.dag import Dag
from ctxflow.language import spec
from ctxflow.plugins.declared import Plugin
from ctxflow.templates.template import Template


def generic_path(path: str) -> str:
    """Return a node's path without the numbers of its rounds and items."""
    return re.sub(r"\[\d+\]", "[]", path)


def slot_name(path: str) -> str:
    """Return the name that a slot has in every round and item: `loop/x` for `slots.loop[2]/x`."""
    return generic_path(path).removeprefix("slots.").replace("[]", "")


def shape_of(dag: Dag, within: str = "") -> dict[str, Any]:
    """Describe each node's kind and reads, by its generic path."""
    shape: dict[str, Any] = {}
    for node in dag.nodes.values():
        group, _, name = node.id.partition(".")
        is_item = isinstance(dag.block, spec.ForEachSpec)
        name = within if is_item or not name else f"{within}/{name}".removeprefix("/")
        reads = dag.reads[node.id].all
        kind, detail = _described(node)
        shape[f"{group}.{name}".removesuffix(".")] = {
            "kind": kind,
            "detail": detail,
            "reads": {
                source: [read_options.required, read_options.wait]
                for source, read_options in reads.items()
            },
            "needs": list(dag.needs(node)),
            "patient": dag.is_off_critical_path(node.id),
        }
        if node.id in dag.inner:
            shape |= shape_of(dag.inner[node.id], name if kind == "flow" else f"{name}[]")
    return shape


def _described(node: spec.NodeSpec) -> tuple[str, str]:
    match node:
        case spec.SlotSpec():
            return "slot", node.producer.name if node.producer else "value"
        case spec.StepSpec():
            return "step", node.model.text
        case spec.ToolStepSpec():
            return "tool", node.call.name.text
        case spec.AskStepSpec():
            return "ask", "ask"
        case spec.SubFlowSpec():
            return "flow", node.path.text
        case spec.ForEachSpec():
            return "for_each", "for_each"
        case spec.RepeatSpec():
            return "repeat", "repeat"
    return "output", ""


def hash_of(dag: Dag, library_texts: Iterable[str]) -> str:
    """Hash the flow, its sub-flows, prompts and schemas, and the files of its plugins.

    The hash does not depend on where the files are.
    """
    digest, files = hashlib.sha256(), dict[str, None]()
    for each in dag.walk():
        texts = [] if each.outer else [each.flow.output.at.source.text]
        for node in each.nodes.values():
            files |= {plugin.filename: None for plugin in _plugins(node)}
            if isinstance(node, spec.StepSpec):
                texts += [m.content.text for m in node.messages if isinstance(m.content, Template)]
            elif isinstance(node, spec.AskStepSpec):
                texts.append(node.question.text)
            if isinstance(node, spec.StepSpec | spec.AskStepSpec) and node.schema:
                texts.append(repr(node.schema.schema))
        digest.update("\0".join(texts).encode(errors="replace"))
    digest.update("\0".join(library_texts).encode(errors="replace"))
    for file in files:
        with suppress(OSError):
            digest.update(Path(file).read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:16]


def _plugins(node: spec.NodeSpec) -> Iterator[Plugin]:
    match node:
        case spec.SlotSpec(producer=producer) if producer:
            yield producer
        case spec.ToolStepSpec(call=call) if call.tool:
            yield call.tool
        case spec.StepSpec():
            yield from (ref.tool for ref in node.tools if ref.tool)
            yield from (each.producer for each in node.checks if isinstance(each, spec.PluginCheck))


def is_inside(path: str, step: str) -> bool:
    """Return whether a node runs inside a step, at any depth."""
    name = step.partition(".")[2]
    return path.partition(".")[2].startswith((f"{name}/", f"{name}["))


def parent_of(path: str) -> str | None:
    """Return the step that a node runs inside: `steps.loop[2]` for `slots.loop[2]/x`.

    For that round or item, in turn, it returns `steps.loop`.
    """
    name = path.partition(".")[2]
    if name.endswith("]"):
        return f"steps.{name.rpartition('[')[0]}"
    return f"steps.{name.rpartition('/')[0]}" if "/" in name else None
