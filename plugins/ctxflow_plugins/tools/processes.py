"""Runs a shell command, so that no process it starts outlives the command or ctxflow."""

import asyncio
import os
import shutil
import signal
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import ctxflow

KEPT_BYTES = 1024 * 1024
MAX_OUTPUT_BYTES = 32 * 1024 * 1024

# A watcher in the command's process group reads a pipe from ctxflow, and kills the group when the
# pipe closes. The command therefore ends even if ctxflow gets SIGKILL.
_WRAPPER = (
    "exec 3<&0 </dev/null; ({ read -r _ <&3; kill -s KILL 0; } >/dev/null 2>&1 &); "
    'exec "$0" -c "$1" 3<&-'
)


@dataclass(frozen=True)
class CommandResult:
    output: str
    exit_code: int | None
    """The exit code, or None if the command was stopped for its time or output limit."""
    exceeded_limit: bool


class _Output:
    """Collects a command's output. Of a long output, it keeps the beginning and the end."""

    def __init__(self, pipe: int) -> None:
        self.size = 0
        self.overflowed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._pipe = pipe
        self._kept = bytearray()
        os.set_blocking(pipe, False)

    def read(self) -> bool:
        """Read from the pipe, and return whether there may be more to read now."""
        try:
            data = os.read(self._pipe, 65536)
        except BlockingIOError:
            return False
        self.size += len(data)
        self._kept += data
        del self._kept[KEPT_BYTES // 2 : -KEPT_BYTES // 2]
        if not data:
            asyncio.get_running_loop().remove_reader(self._pipe)
        elif self.size > MAX_OUTPUT_BYTES and not self.overflowed.done():
            self.overflowed.set_result(None)
        return bool(data) and not self.overflowed.done()

    def text(self) -> str:
        data, half = bytes(self._kept), KEPT_BYTES // 2
        if self.size > KEPT_BYTES:
            gap = f"\n[… {self.size - KEPT_BYTES:,} bytes left out …]\n"
            return gap.join(map(_decoded, (data[:half], data[half:])))
        return _decoded(data)


def _decoded(data: bytes) -> str:
    """Decode output line by line, since a command such as grep can mix encodings."""
    lines, codec = data.splitlines(keepends=True), None
    others = [line for line in lines if not _is_utf8(line)]
    with suppress(ctxflow.InputError):
        if b"\0" in data:
            return ctxflow.decode_text(data, name="the command's output")
        codec = ctxflow.find_encoding(b"".join(others), name="the command's output")
    texts = (
        line.decode("utf-8" if _is_utf8(line) else codec or "utf-8", "replace") for line in lines
    )
    return "".join(texts).replace("\0", "").lstrip("\ufeff")


def _is_utf8(line: bytes) -> bool:
    return line.isascii() or line.decode(errors="ignore").encode() == line


async def run_in_group(
    command: str, folder: Path, environment: Mapping[str, str], seconds: float
) -> CommandResult:
    """Run a command in a new process group, and kill the group when the command ends."""
    shell, loop = shutil.which("bash") or shutil.which("sh"), asyncio.get_running_loop()
    if shell is None or not hasattr(os, "killpg"):
        raise ctxflow.ToolError("commands need a POSIX shell; on Windows, run ctxflow in WSL")
    with ExitStack() as parent_ends, ExitStack() as child_ends:
        (watched, lifeline), (pipe, sink) = os.pipe(), os.pipe()
        for stack, end in (
            (child_ends, watched),
            (parent_ends, lifeline),
            (parent_ends, pipe),
            (child_ends, sink),
        ):
            stack.callback(os.close, end)
        process = await asyncio.create_subprocess_exec(
            *("/bin/sh", "-c", _WRAPPER, shell, command),
            stdin=watched,
            stdout=sink,
            stderr=sink,
            cwd=folder,
            env=environment,
            start_new_session=True,
        )
        child_ends.close()
        output, exited = _Output(pipe), asyncio.ensure_future(process.wait())
        loop.add_reader(pipe, output.read)
        parent_ends.callback(loop.remove_reader, pipe)
        try:
            either: list[asyncio.Future[object]] = [exited, output.overflowed]  # type: ignore[list-item]
            await asyncio.wait(either, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            exit_code = process.returncode
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        while output.read():
            pass
        return CommandResult(output.text(), exit_code, output.overflowed.done())
