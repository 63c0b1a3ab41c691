"""Asks the user on the terminal to approve a tool call."""

import re
import sys
import unicodedata

import ctxflow
from ctxflow_cli import streams
from ctxflow_cli.terminal.line_input import Pause, discard_typed, read_line

# Invisible and text-direction characters could disguise the command or diff being approved.
_INVISIBLE = re.compile("[\r\u200b-\u200f\u2028-\u202e\u2066-\u2069]")
_ALWAYS_COVERS = {"write": "every write", "run": "every command"}


class ApprovalPrompt:
    """Asks for approvals, and remembers an answer of `always` for the whole command or chat."""

    def __init__(self, allowed: tuple[str, ...]) -> None:
        self.allowed = set(allowed)

    async def ask(self, pause: Pause, approval: "ctxflow.Approval") -> bool:
        """Return whether the call is approved. `pause` suspends the display during the question."""
        if approval.needs in self.allowed:
            return True
        with pause():
            _show(approval)
            answer = await _read_choice(
                f"[y]es, [n]o, [a]lways ({_ALWAYS_COVERS[approval.needs]} from now on)"
            )
        if answer == "a":
            self.allowed.add(approval.needs)
        return answer != "n"


def _show(approval: "ctxflow.Approval") -> None:
    from rich.console import Console
    from rich.text import Text

    console = Console(file=sys.stderr, soft_wrap=True, highlight=False)
    step = approval.node.replace("steps.", "step `", 1).replace("slots.", "slot `", 1)
    call = f", call {approval.call_id}" if approval.call_id else ""
    head = f"\n{approval.tool} asks to {approval.needs} ({step}`{call}):"
    console.print(Text(escape_invisible(head), "bold"))
    styles = {"+": "green", "-": "red", "@": "cyan"} if approval.needs == "write" else {}
    for line in escape_invisible(approval.detail).split("\n"):
        console.print(Text(f"  {line}", styles.get(line[:1], "")))


def escape_invisible(text: str) -> str:
    return streams.escape_controls(_INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], text))


async def _read_choice(choices: str) -> str:
    discard_typed()
    while True:
        line = await read_line(f"Allow it? {choices}: ")
        word = unicodedata.normalize("NFKC", line).strip().lower() or "no"
        for choice in ("yes", "no", "always"):
            if word in (choice, choice[0]):
                return choice[0]
        streams.write_message("type y, n or a")
