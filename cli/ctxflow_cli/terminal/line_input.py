"""Reads a person's reply from the terminal while a run goes on."""

import asyncio
import importlib
import os
import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from ctxflow_cli import streams

Pause = Callable[[], AbstractContextManager[object]]
"""Suspends the display during a question."""


def can_ask() -> bool:
    """Return whether there is a terminal on which the user can answer."""
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def discard_typed() -> None:
    """Drop the keys that were typed before a question, which must not count as its answer."""
    if sys.platform == "win32":
        _typed_on_windows()
    else:
        import termios

        with suppress(termios.error):
            termios.tcflush(sys.stdin, termios.TCIFLUSH)


async def read_line(prompt: str) -> str:
    """Return a line with its line feed, or an empty text if the input has ended."""
    streams.write_message(prompt, end="")
    is_windows = sys.platform == "win32"
    return await (_read_line_on_windows() if is_windows else _read_line())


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
        discard_typed()  # The shell would otherwise get the unfinished line.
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
                return f"{line}\n"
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
