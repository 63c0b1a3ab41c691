"""Renders a run's report, for `runs show --html` and for the service."""

from collections import Counter

from ctxflow_cli.reports import formatting, graph_layout
from ctxflow_cli.reports.formatting import Record
from ctxflow_cli.reports.html_files import colours_of, render_html

_MAX_DRAWN = 60


def render_page(record: Record, language: str = "en") -> bytes:
    spans = record["timeline"]
    drawn = spans if len(spans) <= _MAX_DRAWN else [s for s in spans if not s["parent"]]
    return render_html(
        "page.html",
        language,
        run=record,
        caption=graph_layout.caption,
        drawing=graph_layout.draw(drawn[: 10 * _MAX_DRAWN]),
        depths=formatting.depth_of(record),
        anchors={span["node"]: f"n{number}" for number, span in enumerate(spans)},
        colours=colours_of(record["calls"]),
        calls=_calls(record),
        questions=_questions(record),
    )


def _calls(record: Record) -> dict[str, list[Record]]:
    """Group the model calls by node.

    Each call gains `shares`, its tokens by source, and `repeated`, the number of its leading
    messages that the node's previous call also had.
    """
    found: dict[str, list[Record]] = {}
    for call in record["calls"]:
        earlier, shares = found.setdefault(call["node"], []), _shares(call)
        pairs = zip(earlier[-1]["messages"] if earlier else (), call["messages"], strict=False)
        same = [before == now for before, now in pairs]
        earlier.append({**call, "shares": shares, "repeated": [*same, False].index(False)})
    return found


def _questions(record: Record) -> dict[str, list[Record]]:
    """Group the answered and the open questions by step."""
    found: dict[str, list[Record]] = {}
    for each in (*record["answers"], *record["questions"]):
        found.setdefault(each["step"].removeprefix("slots."), []).append(each)
    return found


def _shares(call: Record) -> Counter[str]:
    """Count a call's tokens by source."""
    if call["sources"]:  # These also count the tools and the chat format.
        return Counter({source: each["tokens"] for source, each in call["sources"].items()})
    shares = Counter[str]()
    for part in (part for message in call["messages"] for part in message["parts"]):
        shares[next(iter(part["sources"]), "")] += part["tokens"]
    for each in (each for m in call["messages"] for each in m.get("attachments", ())):
        shares["attachments"] += each["tokens"]
    return shares
