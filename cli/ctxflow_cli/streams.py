"""Writes the result to standard output, and every other message to standard error."""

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

# Every control character except tabs and line endings.
_CONTROL = re.compile("\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_DIAGNOSTIC = re.compile(r".*:\d+:\d+: (error|warning): ")


def set_up() -> None:
    """Make both streams write UTF-8, unless the terminal or PYTHONIOENCODING says otherwise."""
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


def decode_argument(argument: str) -> str:
    """Decode a command-line argument that the C locale has left as undecoded bytes."""
    if not re.search("[\udc80-\udcff]", argument):
        return argument
    return ctxflow.decode_text(os.fsencode(argument), name="an argument")


@cache
def result_stream() -> TextIO:
    """Return a duplicate of standard output, which `reserve_stdout` does not redirect."""
    return os.fdopen(
        os.dup(sys.stdout.fileno()), "w", encoding=sys.stdout.encoding, errors=sys.stdout.errors
    )


def escape_controls(text: str) -> str:
    """Escape control characters, so that a model's reply cannot control the terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def write_result(text: str, *, end: str | None = None) -> None:
    stream = result_stream()
    stream.write(escape_controls(text) if stream.isatty() else text)
    stream.write(("" if text.endswith("\n") else "\n") if end is None else end)
    stream.flush()


def write_styled(text: str) -> None:
    """Write coloured text as it is. The caller must have applied `escape_controls` first."""
    print(text, end="", file=result_stream(), flush=True)


def end_result() -> None:
    """Close the result stream, so that a pipe's reader need not wait for this process to end."""
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), result_stream().fileno())


def write_json(data: object, *, indent: int | None = 2) -> None:
    text = json.dumps(data, ensure_ascii=False, indent=indent)
    try:
        text.encode(result_stream().encoding)
    except UnicodeEncodeError:
        text = json.dumps(data, indent=indent)  # The stream's own escapes are not valid JSON.
    write_result(text)


def write_message(message: str, *, end: str = "\n") -> None:
    """Write a message to standard error."""
    with suppress(BrokenPipeError):  # A closed standard error must not fail the command.
        print(escape_controls(message), end=end, file=sys.stderr, flush=True)


def write_error(message: str) -> None:
    """Write an error. A diagnostic that begins with its file and line gets no `error:` prefix."""
    write_message(message if _DIAGNOSTIC.match(message) else f"error: {message}")


def reserve_stdout() -> None:
    """Redirect what plugins, libraries and their subprocesses print to standard error."""
    result_stream()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.stdout = sys.stderr
