"""Shows a run on a terminal: a live table of its slots and steps, then the streamed answer."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from ctxflow import events
from ctxflow_cli import streams
from ctxflow_cli.reports.console import STATUS_STYLES
from ctxflow_cli.reports.formatting import duration, tokens
from ctxflow_cli.terminal.display import Display, download_bar
from ctxflow_cli.terminal.highlighter import Highlighter

_SHOWN_FIRST = ("running", "reasoning", "writing", "failed")


@dataclass
class _Row:
    status: str = "waiting"
    start_ms: float | None = None
    end_ms: float | None = None
    detail: str = ""


class LiveDisplay(Display):
    def __init__(self, *, stream_answer: bool, keep_table: bool = True) -> None:
        super().__init__()
        self._may_stream = stream_answer
        self._keeps_table = keep_table
        self._console = Console(file=sys.stderr, markup=False, emoji=False, highlight=False)
        self._rows: dict[str, _Row] = {}
        self._download = ""
        self._is_stopped = False
        self._tool_steps: set[str] = set()
        self._started_at = time.monotonic()
        self._lock = threading.RLock()
        self._answer: list[str] = []
        self._answer_node = ""
        self._is_reasoning = False
        self._pending_lines: list[str] = []
        self._is_paused = False
        self._highlighter: Highlighter | None = None
        self._live = self._new_live()

    def _new_live(self) -> Live:
        return Live(
            get_renderable=self._render,
            console=self._console,
            refresh_per_second=8,
            transient=not self._keeps_table,
        )

    def _restart(self) -> None:
        """Show the table again.

        This makes a new `Live`, since the old one would first erase as many lines as it last drew.
        """
        if not (self._live.is_started or self._is_paused or self._is_stopped):
            self._live = self._new_live()
            self._live.start()

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._lock:
            self._live.transient = True
            self._live.stop()
            self._end_answer()
            self._is_paused = True
        try:
            yield
        finally:
            with self._lock:
                self._is_paused = False
                self._end_answer()
                self._restart()

    def line(self, text: str) -> None:
        with self._lock:
            if self._answer_node or self._is_paused:
                # The line waits, so that it does not interrupt an answer or a question.
                self._pending_lines.append(text)
                return
            style = {"error": "red", "note": "yellow"}.get(text.partition(":")[0], "dim")
            self._console.print(Text(streams.escape_controls(text), style), soft_wrap=True)

    def on_event(self, event: events.Event) -> None:
        with self._lock:
            self._update_rows(event)
            match event:
                case events.RunStarted():
                    self._started_at = time.monotonic()
                    self._live.start()
                case events.Downloading():
                    self._download = (
                        download_bar(event) if event.done_bytes < event.total_bytes else ""
                    )
                case events.TextStreamed() if event.is_answer and self._may_stream:
                    self._stream(event)
                case events.ReasoningStreamed() if event.is_answer and self._may_stream:
                    self._stream_reasoning(event)
                case events.PromptBuilt() if event.tools:
                    self._tool_steps.add(event.node)
                case events.ModelReplied(reply=reply) if (
                    event.node == self._answer_node and reply.tool_calls
                ):
                    self._end_answer()  # The text led up to a tool call, and was not the answer.
                    self._answer.clear()
                    self._restart()
                case events.ToolFinished():
                    self.line(_tool_line(event))
                case events.ModelCalled() if event.node == self._answer_node:
                    self._discard_answer()

    def _discard_answer(self) -> None:
        self._end_answer()
        if self._answer:
            self._answer.clear()
            self.line("note: the text above is void; the answer starts again")

    def _update_rows(self, event: events.Event) -> None:
        row = self._rows.get(getattr(event, "node", ""), _Row())
        match event:
            case events.RunStarted():
                self._rows = {node: _Row() for node in event.nodes if node != "output"}
            case events.NodesAdded():
                self._rows |= {node: _Row() for node in event.nodes}
            case events.NodeStarted():
                row.status, row.start_ms = "running", event.at_ms
            case events.ModelCalled():
                row.status, row.detail = "running", event.model
            case events.ToolCalled():
                row.status, row.detail = "running", _call_text(event)
            case events.TextStreamed() | events.ReasoningStreamed() if not (
                event.is_answer and self._may_stream
            ):
                status = "writing" if isinstance(event, events.TextStreamed) else "reasoning"
                row.detail = ((row.detail if row.status == status else "") + event.text)[-48:]
                row.status = status
            case events.TextStreamed() | events.ReasoningStreamed():
                row.status = "answers below"  # The table stays as it is from here on.
            case events.ModelReplied():
                row.detail = "reused" if event.reused else event.reply.model
            case events.NodeFinished():
                row.status, row.end_ms = event.status, event.at_ms
                row.detail = "from the cache" if event.cached else row.detail
                row.detail = "reused" if event.reused else row.detail

    def _stream(self, event: events.TextStreamed) -> None:
        if self._is_paused:
            self._may_stream = False  # The whole answer is printed at the end instead.
            return
        self._stop_table(event.node)
        self._end_reasoning()
        self._answer.append(event.text)
        self._highlighter = self._highlighter or Highlighter()
        streams.write_styled(self._highlighter.feed(event.text))

    def _stream_reasoning(self, event: events.ReasoningStreamed) -> None:
        """Show reasoning dimmed, on standard error. None is shown once the answer has begun."""
        text = event.text if self._is_reasoning else event.text.lstrip()
        if text and not (self._is_paused or self._answer):
            self._stop_table(event.node)
            self._is_reasoning = True
            self._console.print(Text(streams.escape_controls(text), "dim"), end="", soft_wrap=True)

    def _end_reasoning(self) -> None:
        if self._is_reasoning:
            self._is_reasoning = False
            self._console.line(2)

    def _stop_table(self, node: str) -> None:
        if node in self._tool_steps:
            self._live.transient = True
        self._live.stop()
        if not (self._answer or self._is_reasoning or self._live.transient):
            self._console.line()
        self._answer_node = node

    def _end_answer(self) -> None:
        self._end_reasoning()
        if self._highlighter:
            line_end = "" if self._answer[-1].endswith("\n") else "\n"
            streams.write_styled(self._highlighter.flush() + line_end)
        self._answer_node, self._highlighter = "", None
        while self._pending_lines and not self._is_paused:
            self.line(self._pending_lines.pop(0))

    def _render(self) -> RenderableType:
        now_ms = (time.monotonic() - self._started_at) * 1000
        rows = list(self._rows.items())
        max_rows = max(self._console.height - 4, 3)
        if len(rows) > max_rows:
            rows.sort(key=lambda named: named[1].status not in _SHOWN_FIRST)
        table = Table.grid(padding=(0, 2))
        for justify in ("left", "left", "left", "right", "left"):
            table.add_column(justify=justify, no_wrap=True, overflow="crop")
        for node, row in rows[:max_rows]:
            kind, _, name = node.partition(".")
            end_ms = now_ms if row.end_ms is None else row.end_ms
            took = "" if row.start_ms is None else duration(max(end_ms - row.start_ms, 0))
            detail = Text(streams.escape_controls(" ".join(row.detail.split())), "dim")
            status = Text(row.status, STATUS_STYLES.get(row.status, "dim"))
            table.add_row(Text(kind[:-1], "dim"), Text(name), status, Text(took, "dim"), detail)
        more = f"and {len(rows) - max_rows:,} more" if len(rows) > max_rows else ""
        return Group(table, *(Text(line, "dim") for line in (more, self._download) if line))

    def stop(self) -> None:
        with self._lock:
            self._may_stream, self._is_stopped = False, True
            self._live.stop()
            self._end_answer()

    def show_output(self, output: Any) -> None:
        shown = "".join(self._answer)
        # Reasoning with no opening tag streams as text, before the answer.
        if not self._answer or output not in (shown, shown.partition("</think>")[2].lstrip()):
            if self._keeps_table:
                self._console.line()
            if isinstance(output, str) and streams.result_stream().isatty():
                streams.write_styled(Highlighter().feed(output.removesuffix("\n") + "\n"))
            else:
                super().show_output(output)

    def show_usage(self, report: dict[str, Any]) -> None:
        usage = report["usage"]
        if usage["input_tokens"] or usage["output_tokens"]:
            cost = _cost(usage)
            took = duration((time.monotonic() - self._started_at) * 1000)
            self._console.print(Text(f"\n{took}, {tokens(usage)}, {cost}", "dim"))


def _call_text(event: events.ToolCalled | events.ToolFinished) -> str:
    first = next((each for each in event.arguments.values() if isinstance(each, str)), "")
    return f"{event.tool} {_truncate(first, 60)}".rstrip()


def _tool_line(event: events.ToolFinished) -> str:
    if event.error is not None:
        return f"* {_call_text(event)}: {_truncate(event.error, 160)}"
    lines = str(event.result).strip().split("\n")
    count = f"{len(lines):,} lines, ending " if len(lines) > 1 else ""
    return f"* {_call_text(event)}: {count}{_truncate(lines[-1], 60)}"


def _truncate(text: str, length: int) -> str:
    line = " ".join(text[: 2 * length].split())
    return line if len(line) <= length else f"{line[:length]}…"


def _cost(usage: dict[str, Any]) -> str:
    if usage["unpriced_models"]:
        return f"cost unknown: no price for {', '.join(usage['unpriced_models'])}"
    if usage["unfinished_calls"]:
        return "cost unknown: a call was cut off"
    return f"${usage['cost_usd']:.4f}"
