"""Showing changes to files, and making them whole or not at all."""

import difflib
import os
import secrets
import stat
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import ctxflow
from ctxflow_plugins.tools.sources import LINE_END, Source

_NO_END = "\\ No newline at end of file"
_writing = threading.Lock()


@dataclass(frozen=True)
class Change:
    source: Source
    text: str
    data: bytes


def change(source: Source, text: str) -> Change:
    if ".git" in source.name.lower().split("/"):  # A hook or a setting there would run code.
        raise ctxflow.ToolError(f"{source.name} is inside .git, which tools do not write to")
    if source.data is not None and not source.path.stat().st_mode & 0o222:
        raise ctxflow.ToolError(f"{source.name} is read-only")
    return Change(source, text, source.encoded(text))


def diff(changes: Sequence[Change]) -> str:
    return "\n".join(map(_diff, changes))


def _diff(one: Change) -> str:
    source = one.source
    old_name = "/dev/null" if source.data is None else f"a/{source.name}"
    old, new = (LINE_END.sub("\n", text).splitlines(True) for text in (source.text, one.text))
    lines = list(difflib.unified_diff(old, new, old_name, f"b/{source.name}"))
    shown = "".join(line if line.endswith("\n") else f"{line}\n{_NO_END}\n" for line in lines)
    return shown.removesuffix("\n") or f"--- {old_name}\n+++ b/{source.name}"


def apply(plan: Callable[[], Sequence[Change]]) -> Sequence[Change]:
    """Planned under the same lock, so that two steps cannot undo each other's edits."""
    with _writing:
        changes, staged = plan(), []
        try:
            for one in (each for each in changes if each.data != each.source.data):
                name = one.source.name
                staged.append((one, one.source.path.with_name(f".{secrets.token_hex(8)}.tmp")))
                _stage(*staged[-1])
            for one, _ in staged:
                _check_untouched(one.source)
            for one, temporary in staged:
                name = one.source.name
                temporary.replace(one.source.path)
        except OSError as error:
            is_in_the_way = isinstance(error, FileExistsError | NotADirectoryError)
            reason = "a file is where a folder should be" if is_in_the_way else error.strerror
            raise ctxflow.ToolError(f"cannot write {name}: {reason}") from None
        finally:
            for _, temporary in staged:
                with suppress(OSError):
                    temporary.unlink()
    return changes


def reported(text: str, changes: Sequence[Change], **fields: object) -> ctxflow.Text:
    changed = [one.source.name for one in changes if one.data != one.source.data]
    return ctxflow.Text(text, changed=changed, **fields)


def _stage(one: Change, temporary: Path) -> None:
    before = None if one.source.data is None else one.source.path.stat()
    temporary.parent.mkdir(parents=True, exist_ok=True)
    temporary.touch(0o600 if before else 0o666, exist_ok=False)
    with temporary.open("wb") as file:
        file.write(one.data)
        file.flush()
        os.fsync(file.fileno())
    if before:
        with suppress(OSError, AttributeError):
            os.chown(temporary, before.st_uid, before.st_gid)
        temporary.chmod(stat.S_IMODE(before.st_mode))
        # Python would go on using its bytecode of a file with the same size and second.
        later = int(before.st_mtime) + 1
        if before.st_size == len(one.data) and temporary.stat().st_mtime < later:
            os.utime(temporary, (later, later))


def _check_untouched(source: Source) -> None:
    if (source.path.read_bytes() if source.path.exists() else None) != source.data:
        raise ctxflow.ToolError(f"{source.name} was changed meanwhile; read it again")
