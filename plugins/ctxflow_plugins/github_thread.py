"""The `github_thread` producer."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ctxflow
from ctxflow_plugins.github_records import Thread, json_values

Comment = dict[str, Any]

_SECTIONS = {"comments": "Comments", "line_comments": "Line comments", "reviews": "Reviews"}


@ctxflow.producer
def github_thread(
    file: Path | None = None, data: Any = None, answering: int | str | None = None
) -> ctxflow.Text:
    """An issue or pull request as sections, from a JSON file, a folder of them, or such data.

    Fields: title, body, labels and the like; comments, line_comments, reviews; discussion, current.
    """
    thread = _read(file, data)
    sections: dict[str, list[Comment]] = {
        name: sorted(getattr(thread, name).values(), key=lambda each: str(each["at"]))
        for name in _SECTIONS
    }
    wanted = thread.trigger if answering in (None, "") else str(answering)
    comments = (each for section in sections.values() for each in section)
    current = next((each for each in comments if _has_id(each, wanted)), None)
    if wanted and current is None:
        ctxflow.warn(f"the thread has no comment or review with the id {wanted}")
    kept = {
        name: [each for each in section if each is not current and _is_worth_showing(each)]
        for name, section in sections.items()
    }
    discussion = list(_discussion(kept))
    blank = dict.fromkeys(("kind", "number", "title", "state", "author", "at", "url", "body"))
    return ctxflow.Text.from_parts(
        "entries",
        [*_subject_parts(thread.subject), *discussion],
        "\n\n",
        **{**blank, "labels": [], **thread.subject, **kept},
        discussion="\n\n".join(part.text for part in discussion),
        current=current,
    )


def _read(file: Path | None, data: Any) -> Thread:
    if file is None and data is None:
        raise ctxflow.ProducerError("give the JSON as `file` or as `data`")
    files = [] if file is None else sorted(file.glob("*.json")) if file.is_dir() else [file]
    sources = [(str(each), ctxflow.read_text(each)) for each in files]
    given = data if isinstance(data, list) else [data]
    thread = Thread()
    for name, source in (*sources, *(("`data`", each) for each in given if each is not None)):
        values = list(json_values(source, name)) if isinstance(source, str) else source
        try:
            thread.add(values)
        except ctxflow.ProducerError as error:
            raise ctxflow.ProducerError(f"{name}: {error}") from None
    if file and not any(text.strip() for _, text in sources):
        raise ctxflow.ProducerError(f"{file} holds no JSON; save the issue or pull request there")
    return thread


def _has_id(comment: Comment, wanted: str | None) -> bool:
    """Return whether `wanted` is the comment's id or URL.

    `gh` gives GraphQL ids, so there the usual number is found only at the end of the URL.
    """
    url = str(comment["url"])
    ends = (f"#issuecomment-{wanted}", f"#discussion_r{wanted}", f"#pullrequestreview-{wanted}")
    return wanted is not None and (wanted in (str(comment["id"]), url) or url.endswith(ends))


def _is_worth_showing(comment: Comment) -> bool:
    """Return whether to show a comment or review.

    A pending review is hidden. So is an empty `commented` review, which only holds line comments.
    """
    state = comment.get("state", "commented")
    return state != "pending" and bool(comment["body"] or state != "commented")


def _subject_parts(subject: Comment) -> Iterator[ctxflow.Part]:
    if subject:
        number = f" #{subject['number']}" if subject["number"] else ""
        lines = [f"# {subject['kind'].capitalize()}{number}: {subject['title']}"]
        if subject["labels"]:
            lines.append(f"Labels: {', '.join(map(str, subject['labels']))}")
        if subject["body"]:
            lines += ["", "## Description", _entry(subject, "")]
        yield ctxflow.Part("\n".join(lines), priority=None)


def _discussion(sections: dict[str, list[Comment]]) -> Iterator[ctxflow.Part]:
    """Yield each section's heading and entries.

    A token budget drops the oldest entries first. A heading stays as long as its newest entry.
    """
    times = sorted(str(each["at"]) for section in sections.values() for each in section)
    priorities = {at: 2 * rank for rank, at in enumerate(times)}
    for name, section in sections.items():
        if section:
            yield ctxflow.Part(
                f"## {_SECTIONS[name]}", priority=priorities[str(section[-1]["at"])] + 1
            )
        for each in section:
            yield ctxflow.Part(_entry(each, _qualifier(each)), [each], priorities[str(each["at"])])


def _qualifier(comment: Comment) -> str:
    if "path" not in comment:
        return f", {comment['state']}" if "state" in comment else ""
    lines = "-".join(
        map(str, dict.fromkeys(filter(None, (comment["start_line"], comment["line"]))))
    )
    position = f"{comment['path']}:{lines}" if lines else comment["path"]
    outdated = " (outdated)" if comment["outdated"] else ""
    return f", on {position}{outdated}"


def _entry(comment: Comment, qualifier: str) -> str:
    """Format a comment. Its body is quoted, so that it cannot imitate a heading or an author."""
    when = f" at {comment['at']}" if comment["at"] else ""
    quoted = (f"> {line}".rstrip() for line in comment["body"].splitlines())
    return "\n".join(
        [f"@{comment['author']}{when}{qualifier}{':' if comment['body'] else ''}", *quoted]
    )
