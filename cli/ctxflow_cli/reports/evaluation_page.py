"""Writes the page of `eval --html` and `tune --html`."""

from collections.abc import Sequence
from pathlib import Path

from ctxflow_cli.reports import score_text
from ctxflow_cli.reports.formatting import Record
from ctxflow_cli.reports.html_files import colours_of, render_html, write_html

_MAX_ROWS = 500


def write_page(report: Record, rows: Sequence[Record], path: Path) -> None:
    """`rows` are those behind the report, or behind its `held_out` part if it has one."""
    scored = report.get("held_out") or report
    changed = {each["row"] for each in scored.get("vs", {}).get("changed", ())}
    failed = {each["row"] for side in score_text.sides_of(scored) for each in side["failed"]}
    first = changed | failed
    shown = sorted(rows, key=lambda row: row["number"] not in first)[:_MAX_ROWS]
    calls = (call for row in shown for outcome in row["outcomes"] for call in outcome.calls)
    values = {"report": report, "scored": scored, "rows": shown, "changed": changed}
    html = render_html(
        "evaluation.html", "en", words=score_text, colours=colours_of(calls), **values
    )
    write_html(path, html)
