"""Places a run's nodes in columns, for the page's drawing of the graph."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from statistics import fmean

from rich.cells import cell_len

from ctxflow_cli.reports.formatting import Record, Translate, name_of

_HEIGHT, _ROW_GAP, _COLUMN_GAP, _MARGIN = 44, 14, 76, 4
_LETTER_WIDTH = 7.9


@dataclass
class Box:
    span: Record
    x: float
    y: float
    width: float
    height: float = _HEIGHT


@dataclass(frozen=True)
class Arrow:
    path: str
    classes: str


@dataclass(frozen=True)
class Drawing:
    boxes: list[Box]
    arrows: list[Arrow]
    width: float
    height: float


def draw(spans: Sequence[Record]) -> Drawing:
    """Lay out a box for each node, and an arrow for each dependency."""
    by_node = {span["node"]: span for span in spans}
    edges = {node: _sources(span, by_node) for node, span in by_node.items()}
    columns, boxes, x = _columns(edges), dict[str, Box](), float(_MARGIN)
    height = max(map(len, columns)) * (_HEIGHT + _ROW_GAP) - _ROW_GAP
    for column in columns:
        column.sort(key=lambda node: fmean([boxes[each].y for each in edges[node]] or [height / 2]))
        longest = max(cell_len(t) for n in column for t in (name_of(n), caption(by_node[n])))
        top = (height + _ROW_GAP - len(column) * (_HEIGHT + _ROW_GAP)) / 2 + _MARGIN
        for row, node in enumerate(column):
            y = top + row * (_HEIGHT + _ROW_GAP)
            boxes[node] = Box(by_node[node], x, y, round(longest * _LETTER_WIDTH) + 28)
        x += boxes[column[0]].width + _COLUMN_GAP
    arrows = [
        _arrow(boxes[source], boxes[node], classes, height + _MARGIN + _ROW_GAP)
        for node in edges
        for source, classes in edges[node].items()
    ]
    return Drawing(
        [*boxes.values()], arrows, x - _COLUMN_GAP + _MARGIN, height + 2 * _MARGIN + _ROW_GAP
    )


def caption(span: Record, _: Translate = str) -> str:
    detail = span["detail"] if span["detail"] != "default" else ""
    return " · ".join(filter(None, (detail[-24:], _(span["status"]))))


def _sources(span: Record, known: dict[str, Record]) -> dict[str, str]:
    """Map each node that this one depends on to the CSS classes of its arrow.

    A loop or sub-flow is drawn after the nodes inside it.
    """
    inside = [each for each in known.values() if each["parent"] == span["node"]]
    read_inside = {read["source"] for each in inside for read in each["reads"]}
    found = {each["node"]: "inside" for each in inside if each["node"] not in read_inside}
    found |= dict.fromkeys(span["needs"], "")
    for read in span["reads"]:
        if read["source"] not in read_inside:
            classes = "" if read["required"] else "optional "
            if read["status"] in ("late", "failed", "dropped"):
                classes += "missed"
            found[read["source"]] = classes
    return {source: classes for source, classes in found.items() if source in known}


def _columns(edges: dict[str, dict[str, str]]) -> list[list[str]]:
    """Put each node in the earliest column that its sources allow.

    A node without sources goes in the column just before its first reader.
    """
    order, depth = list(TopologicalSorter(edges).static_order()), dict[str, int]()
    for node in order:
        depth[node] = max((depth[source] + 1 for source in edges[node]), default=0)
    columns = defaultdict(list)
    for node in edges:
        readers = (depth[other] - 1 for other in edges if node in edges[other])
        columns[depth[node] if edges[node] else min(readers, default=0)].append(node)
    return [columns[each] for each in sorted(columns)]


def _arrow(source: Box, target: Box, classes: str, floor: float) -> Arrow:
    x1, y1 = source.x + source.width, source.y + _HEIGHT / 2
    x2, y2, bend = target.x - 3, target.y + _HEIGHT / 2, _COLUMN_GAP / 2
    path = f"M{x1},{y1} C{x1 + bend},{y1} {x2 - bend},{y2} {x2},{y2}"
    if x2 - x1 > _COLUMN_GAP:  # The arrow passes below the columns in between.
        path = (
            f"M{x1},{y1} C{x1 + bend},{y1} {x1 + bend},{floor} {x1 + 2 * bend},{floor} "
            f"L{x2 - 2 * bend},{floor} C{x2 - bend},{floor} {x2 - bend},{y2} {x2},{y2}"
        )
    if source.span["critical"] and target.span["critical"] and "missed" not in classes:
        classes += " critical"
    return Arrow(path, classes.strip())
