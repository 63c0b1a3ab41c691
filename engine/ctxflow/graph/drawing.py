"""The DAG as Mermaid or DOT. Optional reads are dashed."""

from collections.abc import Iterator
from dataclasses import dataclass

from ctxflow.durations import format_duration
from ctxflow.graph.dag import Dag
from ctxflow.language.spec import NodeSpec, SlotSpec, StepSpec

_MERMAID_SHAPES = {"slots": '(["{}"])', "steps": '["{}"]', "output": '(("{}"))'}
_DOT_SHAPES = {"slots": "ellipse", "steps": "box", "output": "doublecircle"}


@dataclass(frozen=True, slots=True)
class _Arrow:
    source: str
    target: str
    label: str
    dashed: bool


def _arrows(dag: Dag) -> Iterator[_Arrow]:
    for node in dag.nodes.values():
        reads = dag.reads[node.id]
        for source, terms in reads.all.items():
            words = ["when"] if source in reads.condition else []
            if not terms.required and terms.wait and not dag.is_patient(node.id):
                words.append(f"wait {format_duration(terms.wait)}")
            yield _Arrow(source, node.id, ", ".join(words), not terms.required)
        for source in dag.needs(node):
            yield _Arrow(source, node.id, "needs", dashed=False)


def _caption(node: NodeSpec) -> list[str]:
    if isinstance(node, SlotSpec):
        return [node.name, node.producer.name if node.producer else "value"]
    return [node.name, f"model: {node.model.text}"] if isinstance(node, StepSpec) else [node.id]


def mermaid(dag: Dag) -> str:
    # Numbered, because Mermaid reserves words such as `end` and takes few characters in an id.
    ids = {node_id: f"n{index}" for index, node_id in enumerate(dag.nodes)}
    lines = ["flowchart LR"]
    for node in dag.nodes.values():
        caption = "<br/>".join(
            "".join(f"#{ord(char)};" if char in '"#&<>`\n' else char for char in line)
            for line in _caption(node)
        )
        lines.append(f"  {ids[node.id]}{_MERMAID_SHAPES[node.id.split('.')[0]].format(caption)}")
    for arrow in _arrows(dag):
        line = ("-.->" if arrow.dashed else "-->") + (f"|{arrow.label}|" if arrow.label else "")
        lines.append(f"  {ids[arrow.source]} {line} {ids[arrow.target]}")
    return "\n".join(lines)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def dot(dag: Dag) -> str:
    lines = [f"digraph {_quoted(dag.flow.name)} {{", "  rankdir=LR;"]
    for node in dag.nodes.values():
        label, shape = _quoted("\n".join(_caption(node))), _DOT_SHAPES[node.id.split(".")[0]]
        lines.append(f"  {_quoted(node.id)} [label={label}, shape={shape}];")
    for arrow in _arrows(dag):
        options = ["style=dashed"] if arrow.dashed else []
        options += [f"label={_quoted(arrow.label)}"] if arrow.label else []
        listed = f" [{', '.join(options)}]" if options else ""
        lines.append(f"  {_quoted(arrow.source)} -> {_quoted(arrow.target)}{listed};")
    return "\n".join([*lines, "}"])
