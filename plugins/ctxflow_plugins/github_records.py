"""Merges GitHub's JSON, from its REST API, a webhook or `gh`, into one thread."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import ctxflow

Record = Mapping[str, Any]

_IN_EVENT = ("issue", "pull_request", "comment", "review")
_LISTS = ("comments", "reviews", "review_comments", "reviewComments", "nodes")
_SPACE = re.compile(r"\s*")


@dataclass
class Thread:
    """An issue or pull request (the `subject`), with its comments and reviews."""

    subject: dict[str, Any] = field(default_factory=dict)
    comments: dict[object, dict[str, Any]] = field(default_factory=dict)
    line_comments: dict[object, dict[str, Any]] = field(default_factory=dict)
    reviews: dict[object, dict[str, Any]] = field(default_factory=dict)
    trigger: str | None = None
    """The id of the comment or review that a webhook's event is about."""

    def add(self, data: Any) -> None:
        """Add an issue, pull request, comment, review or webhook event, or a list of them."""
        if isinstance(data, list):
            for each in data:
                self.add(each)
        elif not isinstance(data, Mapping):
            raise ctxflow.ProducerError("this is not GitHub's JSON, which holds objects")
        elif "title" in data:
            self._add_subject(data)
        elif "body" in data and data.keys() & {"user", "author"}:
            self._add_comment(data)
        elif not self._add_parts(data, (*_IN_EVENT, *_LISTS)):
            detail = f" It says: {data['message']}" if "message" in data else ""
            raise ctxflow.ProducerError(
                f"this JSON is not of an issue, pull request, comment or review; with `gh`, ask "
                f"for --json title,body,author,createdAt,comments.{detail}"
            )
        elif "action" in data and (cause := data.get("comment") or data.get("review")):
            self.trigger = str(cause.get("id"))

    def _add_parts(self, data: Record, keys: tuple[str, ...]) -> bool:
        """Add the objects nested under `keys`, and return whether there were any.

        Other values are skipped: in the REST API, `comments` is only a count.
        """
        parts = [data[key] for key in keys if isinstance(data.get(key), list | Mapping)]
        self.add(parts)
        return bool(parts)

    def _add_subject(self, data: Record) -> None:
        if self.subject and data.get("number") not in (None, self.subject["number"]):
            raise ctxflow.ProducerError("this JSON has several issues or pull requests; give one")
        pull_keys = {"pull_request", "head", "headRefName", "isDraft", "reviews"}
        url = data.get("html_url") or data.get("url")
        is_pull = any(data.get(key) is not None for key in pull_keys) or "/pull/" in str(url)
        labels = data.get("labels") or []
        labels = labels.get("nodes", []) if isinstance(labels, Mapping) else labels
        is_merged = data.get("merged_at") or data.get("mergedAt")
        self.subject = {
            **_common_fields(data),
            "kind": "pull request" if is_pull else "issue",
            "number": data.get("number"),
            "title": str(data["title"]),
            "state": "merged" if is_merged else str(data.get("state") or "").lower() or None,
            "labels": [each["name"] if isinstance(each, Mapping) else each for each in labels],
        }
        self._add_parts(data, _LISTS)

    def _add_comment(self, data: Record) -> None:
        comment = _common_fields(data)
        key = data.get("node_id") or comment["id"] or repr(comment)
        if "path" in data:
            self.line_comments[key] = comment | _position(data)
        elif "state" in data:
            self.reviews[key] = comment | {"state": str(data["state"]).lower().replace("_", " ")}
            self._add_parts(data, _LISTS)
        else:
            self.comments[key] = comment


def _common_fields(data: Record) -> dict[str, Any]:
    person = data.get("user") or data.get("author") or {}
    times = ("created_at", "createdAt", "submitted_at", "submittedAt")
    return {
        "id": data.get("id"),
        "url": data.get("html_url") or data.get("url"),
        # `ghost` is GitHub's own name for an account that has been deleted.
        "author": (person.get("login") if isinstance(person, Mapping) else person) or "ghost",
        "at": next(filter(None, map(data.get, times)), None),
        "body": str(data.get("body") or "").replace("\r\n", "\n").strip(),
    }


def _position(data: Record) -> dict[str, Any]:
    """Return a line comment's position. An outdated one has only its line in the older commit."""
    original = data.get("original_line") or data.get("originalLine")
    is_outdated = bool(original and not data.get("line"))
    start = data.get("original_start_line" if is_outdated else "start_line")
    return {
        "path": data["path"],
        "line": data.get("line") or original,
        "start_line": start or data.get("startLine"),
        "outdated": is_outdated,
        "diff": data.get("diff_hunk") or data.get("diffHunk"),
    }


def json_values(text: str, name: str) -> Iterator[Any]:
    """Yield each JSON value in the text. `gh api --paginate` may print several in a row."""
    decoder, at = json.JSONDecoder(strict=False), 0
    while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            fix = "save what GitHub's API or `gh ... --json` gives"
            raise ctxflow.ProducerError(f"{name} is not JSON ({error}); {fix}") from None
        yield value
