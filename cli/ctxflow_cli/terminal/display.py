"""What a run shows when standard error is not a terminal, and how its result is printed."""

import json
import logging
import re
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from ctxflow import events
from ctxflow_cli import streams
from ctxflow_cli.terminal.approval_prompt import Asker, can_ask

_FILES_SHOWN = 50


class Display(logging.Handler):
    """Takes a run's events, and the lines that the `ctxflow` logger is given."""

    def __init__(self) -> None:
        super().__init__()
        self._tenths_shown: dict[tuple[str, int], int] = {}

    def emit(self, record: logging.LogRecord) -> None:
        kind = {logging.DEBUG: "log", logging.ERROR: "error"}.get(record.levelno, "note")
        self.line(f"{kind}: {record.getMessage()}")

    def take_log(self) -> None:
        logger = logging.getLogger("ctxflow")
        logger.handlers, logger.propagate = [self], False

    def line(self, text: str) -> None:
        streams.say(text)

    def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Downloading):
            tenths, key = (
                10 * event.done_bytes // event.total_bytes,
                (event.name, event.total_bytes),
            )
            if self._tenths_shown.get(key) != tenths:
                self._tenths_shown[key] = tenths
                self.line(download_bar(event))

    def approvals(self, asker: Asker) -> dict[str, Any]:
        """As arguments of `Flow.run`."""
        approve = partial(asker.ask, self.paused) if can_ask() else None
        return {"allow": tuple(asker.allowed), "approve": approve}

    def paused(self) -> AbstractContextManager[object]:
        """Leave the terminal to a question."""
        return nullcontext()

    def stop(self) -> None:
        """Give the terminal back."""

    def show_output(self, output: Any) -> None:
        is_text = isinstance(output, str)
        streams.write_result(
            output if is_text else json.dumps(output, ensure_ascii=False, indent=2)
        )

    def show_changes(self, files: list[str]) -> None:
        if files:
            more = f", and {len(files) - _FILES_SHOWN:,} more" * (len(files) > _FILES_SHOWN)
            streams.say(f"changed: {', '.join(files[:_FILES_SHOWN])}{more}")

    def show_usage(self, report: dict[str, Any]) -> None:
        """Only a terminal is told."""


def download_bar(event: events.Downloading) -> str:
    filled = 20 * event.done_bytes // event.total_bytes
    sizes = f"{event.done_bytes / 1e6:,.0f} of {event.total_bytes / 1e6:,.0f} MB"
    return f"downloading [{'#' * filled:-<20}] {sizes}"


def messages_text(report: dict[str, Any]) -> str:
    """Each step's exact messages, between lines that say whose they are."""
    blocks = []
    parents = {name[: at.start()] for name in report["steps"] for at in re.finditer(r"[/\[]", name)}
    # In the order of the file, with what is inside a step in that step's place.
    places = {name: place for place, name in enumerate(report["steps"])}
    for name in sorted(places, key=lambda name: places[re.split(r"[/\[]", name)[0]]):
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
    return "\n".join([f"--- {message['role']} ---", message["content"], *calls])
