"""Standard output carries the result, and standard error everything else."""

import codecs
import io
import json
import os
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TextIO

import ctxflow

# All but tab and line feed: an escape sequence in a reply must not drive the terminal.
_CONTROL = re.compile("\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_DIAGNOSTIC = re.compile(r".*:\d+:\d+: (error|warning): ")


def set_up() -> None:
    """Write UTF-8, except to a terminal that is known to want another encoding."""
    # Python leaves a stream that the shell has closed as None.
    sys.stdout = sys.stdout or Path(os.devnull).open("w")  # noqa: SIM115
    sys.stderr = sys.stderr or Path(os.devnull).open("w")  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            chosen = stream.isatty() or os.environ.get("PYTHONIOENCODING")
            keep = chosen and codecs.lookup(stream.encoding).name != "ascii"
            stream.reconfigure(
                encoding=stream.encoding if keep else "utf-8", errors="backslashreplace"
            )


def repaired(argument: str) -> str:
    """Text from the command line, which the C locale leaves as undecoded bytes."""
    if not re.search("[\udc80-\udcff]", argument):
        return argument
    return ctxflow.decode_text(os.fsencode(argument), name="an argument")


@cache
def result_stream() -> TextIO:
    """A copy of standard output, which `reserve_stdout` leaves alone."""
    return os.fdopen(
        os.dup(sys.stdout.fileno()), "w", encoding=sys.stdout.encoding, errors=sys.stdout.errors
    )


def harmless(text: str) -> str:
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def write_result(text: str, *, end: str | None = None) -> None:
    stream = result_stream()
    stream.write(harmless(text) if stream.isatty() else text)
    stream.write(("" if text.endswith("\n") else "\n") if end is None else end)
    stream.flush()


def write_styled(text: str) -> None:
    """For text that has been made harmless, and then coloured."""
    print(text, end="", file=result_stream(), flush=True)


def end_result() -> None:
    """Let the reader of a pipe go on while this process finishes other work."""
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), result_stream().fileno())


def write_json(data: object, *, indent: int | None = 2) -> None:
    text = json.dumps(data, ensure_ascii=False, indent=indent)
    try:
        text.encode(result_stream().encoding)
    except UnicodeEncodeError:
        text = json.dumps(data, indent=indent)  # Python's escapes would not be JSON's.
    write_result(text)


def say(message: str, *, end: str = "\n") -> None:
    with suppress(BrokenPipeError):  # Nobody is listening, which is no reason to fail.
        print(harmless(message), end=end, file=sys.stderr, flush=True)


def say_error(message: str) -> None:
    say(message if _DIAGNOSTIC.match(message) else f"error: {message}")


def reserve_stdout() -> None:
    """From now on, what plugins, libraries and their subprocesses print goes to standard error."""
    result_stream()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.stdout = sys.stderr
