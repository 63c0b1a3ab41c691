"""The `edit_file` and `replace_all` tools."""

import json
import re
from pathlib import Path

import ctxflow
from ctxflow_plugins.tools.changes import Change, apply, diff, plan_change, tool_result
from ctxflow_plugins.tools.sources import LINE_END, Source, read_source, relative_name
from ctxflow_plugins.tools.walking import text_files


def _pattern(search: str, replace: str) -> str:
    """Return a regex for the exact text of `search`, in which all line endings are equivalent."""
    if not search:
        raise ctxflow.ToolError("`search` is empty; give the text to replace")
    if search == replace:
        raise ctxflow.ToolError("`search` and `replace` are the same, so nothing would change")
    return r"(?:\r\n|\r(?!\n)|(?<!\r)\n)".join(map(re.escape, LINE_END.split(search)))


def _replaced(source: Source, pattern: str, replace: str) -> tuple[str, int]:
    usual = source.match_line_endings(replace)

    def replacement(found: re.Match[str]) -> str:
        return source.match_line_endings(replace, found[0]) if LINE_END.search(found[0]) else usual

    return re.subn(pattern, replacement, source.text)


def _hint(source: Source, search: str) -> str:
    """Suggest the text that differs only in white space, if there is any.

    A small model that is only told to copy exactly makes the same call again.
    """
    near = re.search(r"\s*".join(map(re.escape, search.split())), source.text)
    if not (near and near[0]):
        return "read the file again, and copy exactly"
    actual = json.dumps(LINE_END.sub("\n", near[0]), ensure_ascii=False)
    return f"it differs only in white space from {actual}, so search for that"


def _plan_edit(context: ctxflow.RunContext, path: Path, search: str, replace: str) -> Change:
    source, pattern = read_source(path, relative_name(context, path)), _pattern(search, replace)
    starts = [found.start() for found in re.finditer(f"(?={pattern})", source.text)]
    if not starts:
        raise ctxflow.ToolError(f"`search` was not found in {source.name}; {_hint(source, search)}")
    if len(starts) > 1:
        lines = (len(LINE_END.findall(source.text, 0, at)) + 1 for at in starts[:10])
        raise ctxflow.ToolError(
            f"`search` matches {len(starts):,} times in {source.name} (lines "
            f"{', '.join(map(str, lines))}), and must match once; add some of the lines around it"
        )
    return plan_change(source, _replaced(source, pattern, replace)[0])


def _preview(context: ctxflow.RunContext, path: Path, search: str, replace: str) -> str:
    return diff([_plan_edit(context, path, search, replace)])


@ctxflow.tool(needs="write", preview=_preview)
def edit_file(context: ctxflow.RunContext, path: Path, search: str, replace: str) -> ctxflow.Text:
    """Replace one exact piece of a file's text.

    Args:
        path: Relative to the workspace.
        search: Text that is in the file exactly once, with its indentation.
        replace: The text to put in its place.
    """
    changes = apply(lambda: [_plan_edit(context, path, search, replace)])
    return tool_result(f"edited {changes[0].source.name}", changes)


class _ReplaceAll:
    def __init__(self) -> None:
        self.counts: list[int] = []
        self.skipped = 0

    def plan(
        self, context: ctxflow.RunContext, search: str, replace: str, path: Path, glob: str | None
    ) -> list[Change]:
        pattern, changes = _pattern(search, replace), []
        for source in text_files(context, path, glob):
            if isinstance(source, str):
                self.skipped += 1
            elif re.search(pattern, source.text):
                text, count = _replaced(source, pattern, replace)
                changes.append(plan_change(source, text))
                self.counts.append(count)
        if not changes:
            raise ctxflow.ToolError("`search` was not found in any file; it must match exactly")
        return changes


def _preview_all(
    context: ctxflow.RunContext, search: str, replace: str, path: Path, glob: str | None
) -> str:
    return diff(_ReplaceAll().plan(context, search, replace, path, glob))


@ctxflow.tool(needs="write", preview=_preview_all)
def replace_all(
    context: ctxflow.RunContext,
    search: str,
    replace: str,
    path: Path = Path(),
    glob: str | None = None,
) -> ctxflow.Text:
    """Replace every occurrence of an exact text, across files.

    Args:
        search: Plain text, not a regular expression.
        replace: The text to put in its place.
        path: The file or folder to work in.
        glob: Only the files that match this, such as *.py.
    """
    job = _ReplaceAll()
    changes = apply(lambda: job.plan(context, search, replace, path, glob))
    lines = [
        f"{change.source.name}: {n:,} replaced"
        for change, n in zip(changes, job.counts, strict=True)
    ]
    if job.skipped:
        lines.append(f"[files passed over, as not text or too large: {job.skipped:,}]")
    return tool_result("\n".join(lines), changes, replacements=sum(job.counts))
