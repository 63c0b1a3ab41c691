"""Asks for approvals on the terminal."""

import asyncio
import os
import re
import sys
import unicodedata
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

import ctxflow
from ctxflow_cli import streams

# They would let a command or a diff look like another.
_DISGUISING = re.compile("[\r\u200b-\u200f\u2028-\u202e\u2066-\u2069]")
_EVERY = {"write": "every write", "run": "every command"}

Pause = Callable[[], AbstractContextManager[object]]


def can_ask() -> bool:
    return bool(os.name == "posix" and sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


class Asker:
    """One serves a whole command or chat, which is how long an answer of `always` holds."""

    def __init__(self, allowed: tuple[str, ...]) -> None:
        self.allowed = set(allowed)

    async def ask(self, pause: Pause, approval: "ctxflow.Approval") -> bool:
        """`pause` keeps the display off the terminal meanwhile."""
        if approval.needs in self.allowed:
            return True
        with pause():
            _show(approval)
            answer = await _choice(f"[y]es, [n]o, [a]lways ({_EVERY[approval.needs]} from now on)")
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
    console.print(Text(_plain(head), "bold"))
    styles = {"+": "green", "-": "red", "@": "cyan"} if approval.needs == "write" else {}
    for line in _plain(approval.detail).split("\n"):
        console.print(Text(f"  {line}", styles.get(line[:1], "")))


def _plain(text: str) -> str:
    return streams.harmless(_DISGUISING.sub(lambda found: ascii(found[0])[1:-1], text))


async def _choice(choices: str) -> str:
    import termios

    with suppress(termios.error):  # What was typed before the question is no answer to it.
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
    while True:
        streams.say(f"Allow it? {choices}: ", end="")
        word = unicodedata.normalize("NFKC", await _line()).strip().lower() or "no"
        for choice in ("yes", "no", "always"):
            if word in (choice, choice[0]):
                return choice[0]
        streams.say("type y, n or a")


async def _line() -> str:
    """On the event loop: a thread would still be reading after Ctrl-C, and take the next line."""
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, typed.set)
    try:
        await typed.wait()
        return os.read(sys.stdin.fileno(), 4096).decode(errors="replace")
    except OSError:
        return ""
    except asyncio.CancelledError:
        streams.say("")
        raise
    finally:
        loop.remove_reader(sys.stdin)
