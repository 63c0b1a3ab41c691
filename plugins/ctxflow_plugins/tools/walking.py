"""Lists a project's files, without those that its .gitignore files name."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path

from pathspec import GitIgnoreSpec

import ctxflow
from ctxflow_plugins.tools.sources import Source, read_source, relative_name

_ALWAYS_IGNORED = frozenset(
    {".git", ".hg", ".svn", "node_modules", "__pycache__"}
    | {f".{tool}_cache" for tool in ("pytest", "mypy", "ruff")}
)

Rules = tuple[tuple[str, GitIgnoreSpec], ...]
"""Each .gitignore with its folder, the innermost first."""


def walk(context: ctxflow.RunContext, start: Path, glob: str | None = None) -> Iterator[str]:
    """Yield file names relative to the workspace, in order. Links to folders are not followed."""
    root, name = context.workspace.resolve(), relative_name(context, start)
    if not os.path.exists(start):  # noqa: PTH110  (unlike Path.exists, it never raises)
        raise ctxflow.ToolError(f"there is no file or folder {name}; check the path")
    if not start.is_dir():
        yield name
        return
    rules: Rules = ()
    for above in reversed(Path(name).parents):
        rules = _with_gitignore(rules, root / above, _prefix(above.as_posix()))
    wanted, prefix = _pattern(glob), _prefix(name)
    for found in _files(context, start, prefix, rules):
        if wanted is None or wanted.match_file(found) or wanted.match_file(found[len(prefix) :]):
            yield found


def text_files(
    context: ctxflow.RunContext, start: Path, glob: str | None
) -> Iterator[Source | str]:
    """Yield each text file once. Yield only the name of a file that is binary or unreadable."""
    seen = set()
    for name in walk(context, start, glob):
        path = context.in_workspace(name)
        if path not in seen:
            seen.add(path)
            try:
                yield read_source(path, relative_name(context, path))
            except ctxflow.CtxflowError:
                if start == path:
                    raise
                yield name


def _files(context: ctxflow.RunContext, folder: Path, prefix: str, rules: Rules) -> Iterator[str]:
    try:
        with os.scandir(folder) as found:
            entries = sorted(found, key=lambda each: (each.is_dir(), each.name))
    except OSError:
        return
    if prefix and any(entry.name == "pyvenv.cfg" for entry in entries):
        return
    rules = _with_gitignore(rules, folder, prefix)
    for entry in entries:
        name, is_folder = prefix + entry.name, entry.is_dir(follow_symlinks=False)
        if entry.name in _ALWAYS_IGNORED or _is_ignored(f"{name}/" if is_folder else name, rules):
            continue
        if (is_folder or entry.is_symlink() or not prefix) and not _is_inside(context, name):
            continue
        if is_folder:
            yield from _files(context, Path(entry.path), f"{name}/", rules)
        elif entry.is_file():
            yield name


def _is_inside(context: ctxflow.RunContext, name: str) -> bool:
    with suppress(ctxflow.ToolError):
        return bool(context.in_workspace(name))
    return False


def _is_ignored(name: str, rules: Rules) -> bool:
    verdicts = (spec.check_file(name[len(prefix) :]).include for prefix, spec in rules)
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _with_gitignore(rules: Rules, folder: Path, prefix: str) -> Rules:
    file = folder / ".gitignore"
    with suppress(ctxflow.CtxflowError, ValueError, OSError):
        if file.is_file() and not file.is_symlink():
            return (prefix, GitIgnoreSpec.from_lines(ctxflow.read_text(file).split("\n"))), *rules
    return rules


def _prefix(name: str) -> str:
    return "" if name == "." else f"{name}/"


def _pattern(glob: str | None) -> GitIgnoreSpec | None:
    if not glob:
        return None
    try:
        return GitIgnoreSpec.from_lines(_expanded(glob.removeprefix("./")))
    except ValueError:
        raise ctxflow.ToolError(f"{glob} is no glob; write one such as *.py") from None


def _expanded(glob: str) -> list[str]:
    """Expand each group of choices, as in `{src,lib}/*.{py,ts}`."""
    parts = re.split(r"\{([^{}]*)\}", glob)
    choices = [part.split(",") if number % 2 else [part] for number, part in enumerate(parts)]
    if math.prod(map(len, choices)) > 1000:
        raise ctxflow.ToolError(f"{glob} stands for over 1,000 patterns; use fewer braces")
    return ["".join(each) for each in product(*choices)]
