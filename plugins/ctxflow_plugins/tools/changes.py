"""Shows changes to files as diffs, and writes them through temporary files."""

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

_NO_NEWLINE = "\\ No newline at end of file"
_write_lock = threading.Lock()


@dataclass(frozen=True)
class Change:
    """A file's new contents, as text and as the bytes to write."""

    source: Source
    text: str
    data: bytes


def plan_change(source: Source, text: str) -> Change:
    """Plan to replace a file's text, after checking that tools may write to it."""
    if ".git" in source.name.lower().split("/"):  # A hook or a setting there would run code.
        raise ctxflow.ToolError(f"{source.name} is inside .git, which tools do not write to")
    if source.data is not None and not source.path.stat().st_mode & 0o222:
        raise ctxflow.ToolError(f"{source.name} is read-only")
    return Change(source, text, source.encoded(text))


def diff(changes: Sequence[Change]) -> str:
    return "\n".join(map(_diff, changes))


def _diff(change: Change) -> str:
    source = change.source
    old_name = "/dev/null" if source.data is None else f"a/{source.name}"
    old, new = (LINE_END.sub("\n", text).splitlines(True) for text in (source.text, change.text))
    lines = list(difflib.unified_diff(old, new, old_name, f"b/{source.name}"))
    shown = "".join(line if line.endswith("\n") else f"{line}\n{_NO_NEWLINE}\n" for line in lines)
    return shown.removesuffix("\n") or f"--- {old_name}\n+++ b/{source.name}"


def apply(plan: Callable[[], Sequence[Change]]) -> Sequence[Change]:
    """Plan the changes and write them, replacing no file until every one has been staged.

    Planning and writing share one lock, so that two steps cannot undo each other's edits.
    """
    with _write_lock:
        changes, staged = plan(), []
        try:
            for change in (each for each in changes if each.data != each.source.data):
                name = change.source.name
                staged.append(
                    (change, change.source.path.with_name(f".{secrets.token_hex(8)}.tmp"))
                )
                _stage(*staged[-1])
            for change, _ in staged:
                _check_untouched(change.source)
            for change, temporary in staged:
                name = change.source.name
                temporary.replace(change.source.path)
        except OSError as error:
            is_in_the_way = isinstance(error, FileExistsError | NotADirectoryError)
            reason = "a file is where a folder should be" if is_in_the_way else error.strerror
            raise ctxflow.ToolError(f"cannot write {name}: {reason}") from None
        finally:
            for _, temporary in staged:
                with suppress(OSError):
                    temporary.unlink()
    return changes


def tool_result(text: str, changes: Sequence[Change], **fields: object) -> ctxflow.Text:
    """Return a tool's result, with a `changed` field that lists the files which differ."""
    changed = [change.source.name for change in changes if change.data != change.source.data]
    return ctxflow.Text(text, changed=changed, **fields)


def _stage(change: Change, temporary: Path) -> None:
    before = None if change.source.data is None else change.source.path.stat()
    temporary.parent.mkdir(parents=True, exist_ok=True)
    temporary.touch(0o600 if before else 0o666, exist_ok=False)
    with temporary.open("wb") as file:
        file.write(change.data)
        file.flush()
        os.fsync(file.fileno())
    if before:
        with suppress(OSError, AttributeError):
            os.chown(temporary, before.st_uid, before.st_gid)
        temporary.chmod(stat.S_IMODE(before.st_mode))
        # Python keeps using cached bytecode if a file's size and mtime in seconds are unchanged.
        later = int(before.st_mtime) + 1
        if before.st_size == len(change.data) and temporary.stat().st_mtime < later:
            os.utime(temporary, (later, later))


def _check_untouched(source: Source) -> None:
    if (source.path.read_bytes() if source.path.exists() else None) != source.data:
        raise ctxflow.ToolError(f"{source.name} was changed meanwhile; read it again")
