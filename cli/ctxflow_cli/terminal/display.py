"""Shows a run's progress and result as plain lines. `LiveDisplay` extends it for a terminal."""

import json
import logging
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from ctxflow import events
from ctxflow_cli import streams
from ctxflow_cli.reports.citations import citation_line, citations_of
from ctxflow_cli.reports.formatting import attachment_text
from ctxflow_cli.reports.questions import waiting_lines
from ctxflow_cli.terminal import question_prompt
from ctxflow_cli.terminal.approval_prompt import ApprovalPrompt, escape_invisible
from ctxflow_cli.terminal.line_input import can_ask

_FILES_SHOWN = 50


class Display(logging.Handler):
    """Prints a run's events, and the records of the `ctxflow` logger."""

    def __init__(self) -> None:
        super().__init__()
        self._tenths_shown: dict[tuple[str, int], int] = {}

    def emit(self, record: logging.LogRecord) -> None:
        kind = {logging.DEBUG: "log", logging.ERROR: "error"}.get(record.levelno, "note")
        self.line(f"{kind}: {record.getMessage()}")

    def capture_log(self) -> None:
        """Become the only handler of the `ctxflow` logger."""
        logger = logging.getLogger("ctxflow")
        logger.handlers, logger.propagate = [self], False

    def line(self, text: str) -> None:
        streams.write_message(text)

    def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Downloading):
            tenths = 10 * event.done_bytes // event.total_bytes
            key = event.name, event.total_bytes
            if self._tenths_shown.get(key) != tenths:
                self._tenths_shown[key] = tenths
                self.line(download_bar(event))

    def prompt_options(self, prompt: ApprovalPrompt) -> dict[str, Any]:
        """Return the `allow`, `approve` and `ask` arguments for `Flow.run`."""
        options: dict[str, Any] = {"allow": tuple(prompt.allowed)}
        if can_ask():
            options["approve"] = partial(prompt.ask, self.paused)
            options["ask"] = partial(question_prompt.ask, self.paused)
        return options

    def paused(self) -> AbstractContextManager[object]:
        """Suspend drawing while the user is asked a question."""
        return nullcontext()

    def stop(self) -> None:
        """Stop drawing, and restore the terminal."""

    def show_output(self, output: Any) -> None:
        is_text = isinstance(output, str)
        streams.write_result(
            output if is_text else json.dumps(output, ensure_ascii=False, indent=2)
        )

    def show_citations(self, report: dict[str, Any]) -> None:
        for citation in citations_of(report):
            streams.write_message(citation_line(citation))

    def show_questions(self, report: dict[str, Any], allowed: Iterable[str] = ()) -> None:
        flags = "".join(f" --allow {each}" for each in allowed)
        for line in waiting_lines(report["run_id"], report["questions"], flags):
            streams.write_message(escape_invisible(line))

    def show_changes(self, files: list[str]) -> None:
        if files:
            hidden = len(files) - _FILES_SHOWN
            more = f", and {hidden:,} more" if hidden > 0 else ""
            streams.write_message(f"changed: {', '.join(files[:_FILES_SHOWN])}{more}")

    def show_usage(self, report: dict[str, Any]) -> None:
        """Show the run's time, tokens and cost. Only `LiveDisplay` does so."""


def download_bar(event: events.Downloading) -> str:
    filled = 20 * event.done_bytes // event.total_bytes
    sizes = f"{event.done_bytes / 1e6:,.0f} of {event.total_bytes / 1e6:,.0f} MB"
    return f"downloading [{'#' * filled:-<20}] {sizes}"


def messages_text(report: dict[str, Any]) -> str:
    """Format each step's exact messages, under a heading that names the step."""
    blocks = []
    parents = {name[: at.start()] for name in report["steps"] for at in re.finditer(r"[/\[]", name)}
    # Steps are in file order. A nested step takes the position of its top-level step.
    positions = {name: position for position, name in enumerate(report["steps"])}
    for name in sorted(positions, key=lambda name: positions[re.split(r"[/\[]", name)[0]]):
        step = report["steps"][name]
        if name in parents:
            continue  # The steps inside it follow.
        if "messages" not in step:
            blocks.append(
                f"=== step {name}: {'skipped' if step['start_ms'] is None else 'not shown'} ==="
            )
            continue
        context = ", ".join(f"{slot} {status}" for slot, status in step["slots"].items())
        lines = [
            f"=== step {name}, model {step['model']}{f'; slots: {context}' if context else ''} ==="
        ]
        lines += (_template_text(each) for each in step["templates"])
        if tools := ", ".join(tool["name"] for tool in step.get("tools", ())):
            lines.append(f"=== tools: {tools} ===")
        rounds = [each for each in step.get("later_calls", ()) if each["purpose"] == "tools"]
        lines += map(_message_text, [step, *rounds][-1]["messages"])
        blocks.append("\n".join(lines))
    slots = (f"=== slot {name}: {slot['status']} ===" for name, slot in report["slots"].items())
    return "\n\n".join(blocks) or "\n".join(slots)


def _template_text(used: dict[str, Any]) -> str:
    about = f"version {used['version']}, {used['source']}, {used['length']:,} characters"
    return f"=== template {used['id']}: {about} ==="


def _message_text(message: dict[str, Any]) -> str:
    calls = (json.dumps(call, ensure_ascii=False) for call in message.get("tool_calls", ()))
    files = map(attachment_text, message.get("attachments", ()))
    return "\n".join([f"--- {message['role']} ---", message["content"], *files, *calls])
