"""The `read_file`, `list_files` and `search` tools."""

import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import regex as regexes  # Unlike `re`, it can give up on a pattern that would run for ever.
from annotated_types import Ge

import ctxflow
from ctxflow_plugins.tools.sources import LINE_END, Source, lines_of, read_source, relative_name
from ctxflow_plugins.tools.walking import text_files, walk

_MAX_FILES = 1000
_MAX_MATCHES = 200
_SHOWN_CHARACTERS = 300
_SEARCH_SECONDS = 30.0


@ctxflow.tool
def read_file(
    context: ctxflow.RunContext,
    path: Path,
    start_line: Annotated[int, Ge(1)] = 1,
    end_line: Annotated[int, Ge(1)] | None = None,
) -> ctxflow.Text:
    """Read a text file, or some of its lines.

    Args:
        path: Relative to the workspace.
        start_line: The first line to give.
        end_line: The last line to give. Read a long file in parts.
    """
    source = read_source(path, relative_name(context, path))
    text, lines = LINE_END.sub("\n", source.text), lines_of(source.text)
    last = min(end_line or len(lines), len(lines))
    if start_line > max(last, 1):
        raise ctxflow.ToolError(f"there are no such lines; {source.name} has {len(lines):,}")
    if (start_line, last) != (1, len(lines)):
        text = "\n".join(
            [*lines[start_line - 1 : last], f"[lines {start_line}-{last} of {len(lines)}]"]
        )
    return ctxflow.Text(text, path=source.name, lines=len(lines))


@ctxflow.tool
def list_files(
    context: ctxflow.RunContext, path: Path = Path(), glob: str | None = None
) -> ctxflow.Text:
    """List the files in a folder and those below it, less what .gitignore names.

    Args:
        path: The folder, relative to the workspace.
        glob: Only the files that match this, such as *.py or src/**/*.ts.
    """
    names = list(islice(walk(context, path, glob), _MAX_FILES + 1))
    more = ["[there are more; give a `path` or `glob`]"] if len(names) > _MAX_FILES else []
    names = names[:_MAX_FILES]
    return ctxflow.Text("\n".join([*names, *more]) or "there are no files", files=names)


@ctxflow.tool
def search(
    context: ctxflow.RunContext,
    query: str,
    path: Path = Path(),
    glob: str | None = None,
    regex: bool = False,
    ignore_case: bool = False,
) -> ctxflow.Text:
    """Find the lines that hold a text, in the workspace's files.

    Args:
        query: The text to find.
        path: The file or folder to search.
        glob: Only the files that match this, such as *.py.
        regex: Take `query` as a regular expression.
        ignore_case: Let capital and small letters match each other.
    """
    if not query:
        raise ctxflow.ToolError("`query` is empty; give the text to find")
    try:
        flags = regexes.IGNORECASE if ignore_case else 0
        pattern = regexes.compile(query if regex else regexes.escape(query), flags)
    except (regexes.error, OverflowError, RecursionError) as error:
        raise ctxflow.ToolError(f"`query` is no regular expression: {error}") from None
    matches: list[dict[str, Any]] = []
    deadline, notes = time.monotonic() + _SEARCH_SECONDS, []
    sources = (each for each in text_files(context, path, glob) if isinstance(each, Source))
    try:
        for match in (m for source in sources for m in _matches(source, pattern, deadline)):
            if len(matches) == _MAX_MATCHES:
                notes.append("[there are more; narrow the search]")
                break
            matches.append(match)
    except TimeoutError:
        notes.append(f"[the search was stopped after {_SEARCH_SECONDS:.0f}s; narrow it]")
    lines = [f"{each['path']}:{each['line']}: {each['text']}" for each in matches]
    return ctxflow.Text("\n".join([*lines, *notes]) or "nothing matches", matches=matches)


def _matches(
    source: Source, pattern: "regexes.Pattern[str]", deadline: float
) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(lines_of(source.text), 1):
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        if found := pattern.search(line, timeout=left, concurrent=True):
            start = max(found.start() - 100, 0) if len(line) > _SHOWN_CHARACTERS else 0
            yield {"path": source.name, "line": number, "text": line[start:][:_SHOWN_CHARACTERS]}
