"""The `github_thread` producer."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ctxflow
from ctxflow_plugins.github_records import Thread, json_values

Remark = dict[str, Any]

_SECTIONS = {"comments": "Comments", "line_comments": "Line comments", "reviews": "Reviews"}


@ctxflow.producer
def github_thread(
    file: Path | None = None, data: Any = None, answering: int | str | None = None
) -> ctxflow.Text:
    """An issue or pull request as sections, from a JSON file, a folder of them, or such data.

    Fields: title, body, labels and the like; comments, line_comments, reviews; discussion, current.
    """
    thread = _read(file, data)
    sections: dict[str, list[Remark]] = {
        name: sorted(getattr(thread, name).values(), key=lambda each: str(each["at"]))
        for name in _SECTIONS
    }
    wanted = thread.trigger if answering in (None, "") else str(answering)
    remarks = (each for section in sections.values() for each in section)
    current = next((each for each in remarks if _is_named(each, wanted)), None)
    if wanted and current is None:
        ctxflow.warn(f"the thread has no comment or review with the id {wanted}")
    kept = {
        name: [each for each in section if each is not current and _says_something(each)]
        for name, section in sections.items()
    }
    discussion = list(_discussion(kept))
    blank = dict.fromkeys(("kind", "number", "title", "state", "author", "at", "url", "body"))
    return ctxflow.Text.from_parts(
        "entries",
        [*_opening(thread.subject), *discussion],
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


def _is_named(remark: Remark, wanted: str | None) -> bool:
    """`gh` has ids of another kind, and the usual number only at the end of the address."""
    url = str(remark["url"])
    ends = (f"#issuecomment-{wanted}", f"#discussion_r{wanted}", f"#pullrequestreview-{wanted}")
    return wanted is not None and (wanted in (str(remark["id"]), url) or url.endswith(ends))


def _says_something(remark: Remark) -> bool:
    """A review with no words that only `commented` is just the holder of line comments."""
    state = remark.get("state", "commented")
    return state != "pending" and bool(remark["body"] or state != "commented")


def _opening(subject: Remark) -> Iterator[ctxflow.Part]:
    if subject:
        number = f" #{subject['number']}" if subject["number"] else ""
        lines = [f"# {subject['kind'].capitalize()}{number}: {subject['title']}"]
        lines += [f"Labels: {', '.join(map(str, subject['labels']))}"] if subject["labels"] else []
        lines += ["", "## Description", _entry(subject, "")] if subject["body"] else []
        yield ctxflow.Part("\n".join(lines), priority=None)


def _discussion(sections: dict[str, list[Remark]]) -> Iterator[ctxflow.Part]:
    """A token budget drops the oldest first. A heading stays as long as its newest entry."""
    times = sorted(str(each["at"]) for section in sections.values() for each in section)
    ages = {at: 2 * place for place, at in enumerate(times)}
    for name, section in sections.items():
        if section:
            yield ctxflow.Part(f"## {_SECTIONS[name]}", priority=ages[str(section[-1]["at"])] + 1)
        for each in section:
            yield ctxflow.Part(_entry(each, _about(each)), [each], ages[str(each["at"])])


def _about(remark: Remark) -> str:
    if "path" not in remark:
        return f", {remark['state']}" if "state" in remark else ""
    lines = "-".join(map(str, dict.fromkeys(filter(None, (remark["start_line"], remark["line"])))))
    return f", on {remark['path']}{lines and f':{lines}'}{' (outdated)' * remark['outdated']}"


def _entry(remark: Remark, about: str) -> str:
    """Quoted, so that no comment can pass for a heading or for another person's."""
    when = f" at {remark['at']}" if remark["at"] else ""
    quoted = (f"> {line}".rstrip() for line in remark["body"].splitlines())
    return "\n".join([f"@{remark['author']}{when}{about}{':' if remark['body'] else ''}", *quoted])
