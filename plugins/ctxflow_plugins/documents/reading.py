"""Reads documents from a folder or from rows."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

import ctxflow

MAX_CHARACTERS = 16_000_000

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?\n)??(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.DOTALL)
_FIELD = re.compile(r"^([\w-]+)[ \t]*[:：][ \t]*(.*)$", re.MULTILINE)
_HEADING = re.compile(r"\s*# +(.+)\n?")


@dataclass(frozen=True)
class Document:
    title: str
    content: str
    status: str

    @property
    def is_completed(self) -> bool:
        return self.status.strip().lower() in ("", "completed")


def from_rows(documents: list[Any] | str | None) -> Iterator[Document]:
    rows = documents.fields.get("rows") if isinstance(documents, ctxflow.Text) else documents
    if documents and not isinstance(rows, list):
        raise ctxflow.ProducerError('`documents` must be rows, as in "{{ slots.query.rows }}"')
    for number, row in enumerate(rows or (), 1):
        fields = {key.lower(): value for key, value in row.items()} if isinstance(row, dict) else {}
        if not {"title", "content"} <= fields.keys():
            raise ctxflow.ProducerError(
                f"row {number} of `documents` needs `title` and `content`; in SQL, rename with AS"
            )
        title, content, status = (
            "" if fields.get(key) is None else str(fields[key])
            for key in ("title", "content", "status")
        )
        yield Document(" ".join(title.split()), content.strip("\r\n"), status)


def from_folder(folder: Path) -> Iterator[Document]:
    if folder.is_file():
        yield _parse(ctxflow.read_text(folder), folder.stem)
        return
    if not folder.is_dir():
        raise ctxflow.ProducerError(f"there is no folder {folder}; paths are relative to the flow")
    size = 0
    for file in files_in(folder):
        try:
            text = ctxflow.read_text(file)
        except ctxflow.InputError as error:
            ctxflow.warn(f"left out a document: {error}")
            continue
        size += len(text)
        if size > MAX_CHARACTERS:
            raise ctxflow.ProducerError(
                f"{folder} holds over the limit of {MAX_CHARACTERS:,} characters; "
                "name a smaller folder"
            )
        yield _parse(text, file.stem)


def files_in(folder: Path) -> list[Path]:
    """List the files under a folder in order, without hidden, backup and system files."""
    found = []
    for parent, folders, names in os.walk(folder, onerror=lambda error: ctxflow.warn(str(error))):
        folders[:] = [name for name in folders if not name.startswith((".", "__"))]
        for link in (Path(parent, name) for name in folders if Path(parent, name).is_symlink()):
            ctxflow.warn(f"left out {link}, a link to a folder; give it a slot of its own")
        found += [Path(parent, name) for name in names if not _is_clutter(name)]
    return sorted((file for file in found if file.is_file()), key=lambda file: file.parts)


def _is_clutter(name: str) -> bool:
    left_by_tools = name.lower() in ("thumbs.db", "desktop.ini")
    return left_by_tools or name.startswith((".", "~$")) or name.endswith("~")


def _parse(text: str, stem: str) -> Document:
    if text.startswith("%PDF-"):
        ctxflow.warn(f"left out a document: {stem} is a PDF; save it as text or Markdown")
        return Document(stem, "", "unreadable")
    fields, text = front_matter(text)
    title = fields.get("title")
    heading = _HEADING.match(text)
    if heading and title in (None, "", heading[1].strip()):
        title, text = heading[1], text[heading.end() :]
    return Document(" ".join((title or stem).split()), text.strip("\n"), fields.get("status", ""))


def front_matter(text: str) -> tuple[dict[str, str], str]:
    """Return the fields of a text's YAML front matter, and the rest of the text."""
    front = _FRONT_MATTER.match(text)
    fields = _fields(front[1] or "") if front else {}
    return fields, text[front.end() :] if front and fields else text


def _fields(written: str) -> dict[str, str]:
    try:
        data = yaml.load(written, Loader=yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        data = None
    if not isinstance(data, dict):
        # Front matter is often invalid YAML, but its `status` must still exclude a draft.
        data = {key: value.strip().strip("\"'") for key, value in _FIELD.findall(written)}
    return {
        key.lower(): value if isinstance(value, str) else "[...]" for key, value in data.items()
    }
