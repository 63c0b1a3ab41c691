"""Asks the user on the terminal to approve a tool call."""

import asyncio
import importlib
import os
import re
import sys
import unicodedata
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

import ctxflow
from ctxflow_cli import streams

# Invisible and text-direction characters could disguise the command or diff being approved.
_INVISIBLE = re.compile("[\r\u200b-\u200f\u2028-\u202e\u2066-\u2069]")
_ALWAYS_COVERS = {"write": "every write", "run": "every command"}

Pause = Callable[[], AbstractContextManager[object]]


def can_ask() -> bool:
    """Return whether there is a terminal on which the user can answer."""
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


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
    console.print(Text(_escape(head), "bold"))
    styles = {"+": "green", "-": "red", "@": "cyan"} if approval.needs == "write" else {}
    for line in _escape(approval.detail).split("\n"):
        console.print(Text(f"  {line}", styles.get(line[:1], "")))


def _escape(text: str) -> str:
    return streams.escape_controls(_INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], text))


async def _read_choice(choices: str) -> str:
    is_windows = sys.platform == "win32"
    # Keys typed before the question must not count as its answer.
    if is_windows:
        _typed_on_windows()
    else:
        import termios

        with suppress(termios.error):
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
    while True:
        streams.write_message(f"Allow it? {choices}: ", end="")
        line = await (_read_line_on_windows() if is_windows else _read_line())
        word = unicodedata.normalize("NFKC", line).strip().lower() or "no"
        for choice in ("yes", "no", "always"):
            if word in (choice, choice[0]):
                return choice[0]
        streams.write_message("type y, n or a")


async def _read_line() -> str:
    """Read a line from the terminal.

    This uses the event loop, because a thread would still be reading after Ctrl-C and would consume
    the next line.
    """
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, typed.set)
    try:
        await typed.wait()
        return os.read(sys.stdin.fileno(), 4096).decode(errors="replace")
    except OSError:
        return ""
    except asyncio.CancelledError:
        streams.write_message("")
        raise
    finally:
        loop.remove_reader(sys.stdin)


async def _read_line_on_windows() -> str:
    """Poll the console, since an event loop on Windows cannot watch standard input."""
    line = ""
    while True:
        for key in _typed_on_windows():
            if key == "\r":
                streams.write_message("")
                return line
            if key == "\b" and line:
                line = line[:-1]
                sys.stderr.write("\b \b")
            elif key.isprintable():
                line += key
                sys.stderr.write(key)
            sys.stderr.flush()
        await asyncio.sleep(0.02)


def _typed_on_windows() -> str:
    console, keys = importlib.import_module("msvcrt"), ""
    while console.kbhit():
        keys += console.getwch()
    return re.sub("[\0\xe0].", "", keys)  # An arrow or function key comes as two characters.
