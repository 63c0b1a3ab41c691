"""Draws the DAG as Mermaid or DOT. Optional reads are dashed; loops and sub-flows are boxes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ctxflow.data.durations import format_duration
from ctxflow.graph.dag import Dag
from ctxflow.language import spec

_MERMAID_SHAPES = {"slots": '(["{}"])', "steps": '["{}"]', "output": '(("{}"))'}
_DOT_SHAPES = {"slots": "ellipse", "steps": "box", "output": "doublecircle"}


@dataclass(frozen=True, slots=True)
class _Shape:
    key: str
    kind: str
    caption: list[str]
    inside: list["_Shape"]


@dataclass(frozen=True, slots=True)
class _Arrow:
    source: str
    target: str
    label: str
    dashed: bool = False


def _is_boxed(dag: Dag) -> bool:
    """Return whether a block is drawn as a box. A `for_each` over one call is a single step."""
    only = next(iter(dag.flow.steps.values()), None)
    return not (isinstance(dag.block, spec.ForEachSpec) and not isinstance(only, spec.BlockSpec))


def _shapes(dag: Dag, prefix: str = "") -> list[_Shape]:
    found = []
    for node in dag.nodes.values():
        key, inner = prefix + node.id, dag.inner.get(node.id)
        inside = _shapes(inner, f"{key}/") if inner and _is_boxed(inner) else []
        found.append(_Shape(key, node.id.split(".")[0], _caption(node, dag), inside))
    return found


def _caption(node: spec.NodeSpec, dag: Dag) -> list[str]:
    match node:
        case spec.SlotSpec():
            return [node.name, node.producer.name if node.producer else "value"]
        case spec.StepSpec():
            checked = ["checked"] if node.is_checked else []
            names = ", ".join(tool.name.text for tool in node.tools)
            tools = [f"tools: {names}"] if names else []
            return [node.name, f"model: {node.model.text}", *tools, *checked]
        case spec.ToolStepSpec():
            return [node.name, f"tool: {node.call.name.text}"]
        case spec.AskStepSpec():
            return [node.name, "asks a person"]
        case spec.RepeatSpec():
            return [node.name, f"repeat, at most {node.max_rounds} times"]
        case spec.SubFlowSpec():
            return [node.name, f"flow: {node.path.text}"]
        case spec.ForEachSpec():
            inner = dag.inner[node.id]
            items = f"{len(node.items)} items" if isinstance(node.items, list) else node.items.text
            each = f"for each of {items.strip('{} ')}"
            own = [node.name] if _is_boxed(inner) else _caption(inner.nodes[node.id], inner)
            return [*own, each]
    if isinstance(dag.block, spec.RepeatSpec) and dag.flow.output.value:
        return ["until"]
    return [node.id]


def _arrows(dag: Dag, prefix: str = "", outer: dict[str, str] | None = None) -> Iterator[_Arrow]:
    keys = (outer or {}) | {node_id: prefix + node_id for node_id in dag.nodes}
    for node in dag.nodes.values():
        reads, key, inner = dag.reads[node.id], keys[node.id], dag.inner.get(node.id)
        is_boxed = inner and _is_boxed(inner)
        drawn_reads = reads.condition | reads.body if is_boxed else reads.all
        for source, read_options in drawn_reads.items():
            words = ["when"] if source in reads.condition else []
            if (
                not read_options.required
                and 0 < read_options.wait < math.inf
                and not dag.is_off_critical_path(node.id)
            ):
                words.append(f"wait {format_duration(read_options.wait)}")
            yield _Arrow(keys[source], key, ", ".join(words), not read_options.required)
        yield from (_Arrow(keys[source], key, "needs") for source in dag.needs(node))
        if inner and is_boxed:
            yield from _arrows(inner, f"{key}/", keys)
            yield _Arrow(f"{key}/{spec.OUTPUT}", key, "")
        if dag.outer and node.id != spec.OUTPUT and not dag.graph.out_degree(node.id):
            yield _Arrow(key, keys[spec.OUTPUT], "")
        read_back = (each.path for each in node.references() if each.root == "loop")
        for name in dict.fromkeys(path[1] for path in read_back if path[1:]):
            yield _Arrow(keys[f"steps.{name}"], key, "previous round", dashed=True)


def mermaid(dag: Dag) -> str:
    # Ids are numbered, because Mermaid reserves words such as `end` and rejects most punctuation.
    ids: dict[str, str] = {}

    def draw(shapes: list[_Shape], indent: str) -> Iterator[str]:
        for shape in shapes:
            id = ids[shape.key] = f"n{len(ids)}"
            caption = "<br/>".join(
                "".join(f"#{ord(char)};" if char in '"#&<>`\n' else char for char in line)
                for line in shape.caption
            )
            yield f"{indent}{id}{_MERMAID_SHAPES[shape.kind].format(caption)}"
            if shape.inside:
                yield f'{indent}subgraph box_{id} ["{caption}"]'
                yield from draw(shape.inside, f"{indent}  ")
                yield f"{indent}end"

    lines = ["flowchart LR", *draw(_shapes(dag), "  ")]
    for arrow in _arrows(dag):
        line = ("-.->" if arrow.dashed else "-->") + (f"|{arrow.label}|" if arrow.label else "")
        lines.append(f"  {ids[arrow.source]} {line} {ids[arrow.target]}")
    return "\n".join(lines)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def dot(dag: Dag) -> str:
    def draw(shapes: list[_Shape], indent: str) -> Iterator[str]:
        for shape in shapes:
            label = _quoted("\n".join(shape.caption))
            yield f"{indent}{_quoted(shape.key)} [label={label}, shape={_DOT_SHAPES[shape.kind]}];"
            if shape.inside:
                yield f"{indent}subgraph {_quoted(f'cluster {shape.key}')} {{"
                yield f"{indent}  label={label};"
                yield from draw(shape.inside, f"{indent}  ")
                yield f"{indent}}}"

    lines = [f"digraph {_quoted(dag.flow.name)} {{", "  rankdir=LR;", *draw(_shapes(dag), "  ")]
    for arrow in _arrows(dag):
        options = ["style=dashed"] if arrow.dashed else []
        if arrow.label:
            options.append(f"label={_quoted(arrow.label)}")
        listed = f" [{', '.join(options)}]" if options else ""
        lines.append(f"  {_quoted(arrow.source)} -> {_quoted(arrow.target)}{listed};")
    return "\n".join([*lines, "}"])
