"""Compares a run with what its case expects."""

import difflib
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ctxflow.errors.diagnostics import suggest
from ctxflow.language.spec import REGEX_ERRORS
from ctxflow.templates.printing import printed, to_json

_SHOWN_CHARACTERS = 1500


def failures(expected: Mapping[str, Any], report: Mapping[str, Any]) -> Iterator[str]:
    """Yield a message for each expectation that the run's report does not meet."""
    status = expected.get("status", "failed" if "error" in expected else "done")
    if report["status"] != status:
        yield f"the run failed: {report['error']}" if report["error"] else "the run did not fail"
        return
    for key in ("output", "error"):
        if key in expected:
            yield from _mismatches(f"the {key}", expected[key], report[key])
    for name, wanted in expected.get("steps", {}).items():
        if name in report["steps"]:
            yield from _of_step(f"step `{name}`", wanted, report["steps"][name])
        else:
            yield f"there was no step `{name}`; {suggest(name, report['steps'], 'check its path')}"


def _of_step(label: str, expected: Mapping[str, Any], step: Mapping[str, Any]) -> Iterator[str]:
    messages = [{key: m[key] for key in ("role", "content")} for m in step.get("messages", ())]
    found = {
        **{key: step.get(key) for key in ("status", "text", "data", "question")},
        "messages": messages,
        "system": next((m["content"] for m in messages if m["role"] == "system"), ""),
        "prompt": next((m["content"] for m in reversed(messages) if m["role"] == "user"), ""),
        "tool_calls": [call["tool"] for call in step.get("tool_calls", ())],
    }
    for key, wanted in expected.items():
        if key == "slots":
            for slot, status in wanted.items():
                if (seen := step["slots"].get(slot, "unread")) != status:
                    yield f"{label} found slot `{slot}` {seen}, not {status}"
        elif key in ("messages", "system", "prompt") and not messages:
            yield f"{label} has no `{key}` to check: it is {step['status']}, and sent nothing"
        else:
            text = "\n".join(m["content"] for m in messages) if key == "messages" else None
            yield from _mismatches(f"the `{key}` of {label}", wanted, found[key], text)


def _mismatches(what: str, wanted: Any, found: Any, text: str | None = None) -> Iterator[str]:
    tests = wanted if isinstance(wanted, dict) else {"equals": wanted}
    text = printed(found) if text is None else text
    if "equals" in tests and tests["equals"] != found:
        yield f"{what} differs:\n{_difference(tests['equals'], found)}"
    problems = [
        *(f"lacks {to_json(each)}" for each in _all(tests, "contains") if each not in text),
        *(f"contains {to_json(each)}" for each in _all(tests, "lacks") if each in text),
        *filter(None, (_unmatched(each, text) for each in _all(tests, "matches"))),
    ]
    if problems:
        cut = " […]" if len(text) > _SHOWN_CHARACTERS else ""
        yield f"{what} {' and '.join(problems)}; it is:\n{text[:_SHOWN_CHARACTERS]}{cut}"


def _all(tests: Mapping[str, Any], key: str) -> list[str]:
    given = tests.get(key, [])
    return given if isinstance(given, list) else [given]


def _unmatched(pattern: str, text: str) -> str | None:
    try:
        return None if re.search(pattern, text) else f"does not match {to_json(pattern)}"
    except REGEX_ERRORS as error:
        return f"cannot be matched with {to_json(pattern)} ({error})"


def _difference(wanted: Any, found: Any) -> str:
    are_texts = isinstance(wanted, str) and isinstance(found, str)
    if not are_texts or wanted.split() == found.split():
        wanted, found = (to_json(each, indent=2) for each in (wanted, found))
    lines = difflib.unified_diff(
        wanted.split("\n"), found.split("\n"), "expected", "found", lineterm="", n=2
    )
    return "\n".join(lines)[: 4 * _SHOWN_CHARACTERS]
