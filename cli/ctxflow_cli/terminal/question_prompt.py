"""Puts an `ask` step's question to the user on the terminal."""

import re
import time

from ctxflow import events
from ctxflow_cli import streams
from ctxflow_cli.reports.formatting import duration, name_of
from ctxflow_cli.reports.questions import answer_hint
from ctxflow_cli.terminal.line_input import Pause, discard_typed, read_line

_CURSOR_KEY = re.compile(r"\x1b[\[O][0-9;]*[A-Z~]")


async def ask(pause: Pause, question: events.QuestionAsked, problem: str | None) -> str | None:
    """Return what the user types, or None if they end the input to answer later."""
    with pause():
        if problem:
            streams.write_message(problem)
        else:
            discard_typed()
            left = question.expires and duration(1000 * (question.expires - time.time()))
            within = f" ({left} to answer)" if left else ""
            streams.write_message(
                f"\nstep `{name_of(question.node)}` asks{within}:\n{question.text}"
            )
        hint = answer_hint(question.schema, question.default)
        if line := await read_line(f"[{hint}] > " if hint else "> "):
            return _CURSOR_KEY.sub("", line).rstrip("\r\n")
        streams.write_message("")
        return None
