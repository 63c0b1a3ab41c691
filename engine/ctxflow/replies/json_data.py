"""Finds the JSON in a reply, and validates it against a schema."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NoReturn

from jsonschema import ValidationError
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator

from ctxflow.data.values import NotDataError, freeze
from ctxflow.replies.step_value import code_blocks

_OPENING = re.compile(r"[\[{]")
_LOOKS_LIKE_JSON = re.compile(r'\{\s*"|\[\s*["\[{]')
_STRUCTURE = re.compile(r'"(?:[^"\\]|\\.)*+"|[\[\]{}]', re.DOTALL)
_MAX_SPANS = 200


def read_json(reply: str, schema: Validator) -> tuple[Any, list[str]]:
    """Return the reply's data and a list of its problems, which is empty if the data is valid.

    If the reply holds several JSON values, the longest one that fits the schema is taken.
    """
    text = reply.strip()
    with suppress(ValueError):
        data = _parse(text)
        return data, schema_errors(data, schema)
    candidates = [b["code"] for b in code_blocks(text) if b["language"] in (None, "json", "jsonc")]
    # Search the prose only if no code block looks like JSON: such a block is the intended answer.
    if not any(_OPENING.match(code.lstrip()) for code in candidates):
        candidates += (
            span for span in _spans(text) if span[1:-1].strip() or text.endswith(f"\n{span}")
        )
    problems = []
    for candidate in sorted(candidates, key=len, reverse=True):
        try:
            data = _parse(candidate)
        except ValueError as error:
            problems.append([f"the reply is not valid JSON: {error}"])
            continue
        problems.append(schema_errors(data, schema))
        if not problems[-1]:
            return data, []
    return None, problems[0] if problems else ["the reply holds no JSON"]


def _parse(text: str) -> Any:
    def refuse(word: str) -> NoReturn:
        raise ValueError(f"JSON has no {word}")

    try:
        return freeze(json.loads(text, strict=False, parse_constant=refuse))
    except (NotDataError, RecursionError) as error:
        raise ValueError(str(error)) from None


def _spans(text: str) -> Iterator[str]:
    """Yield the outermost bracketed spans, so that a piece of broken JSON is never accepted."""
    at = 0
    for _ in range(_MAX_SPANS):
        opening = _OPENING.search(text, at)
        if opening is None:
            return
        start, end = opening.start(), _matching_bracket_end(text, opening.start())
        if end is None and not _LOOKS_LIKE_JSON.match(text, start):
            at = start + 1
            continue
        yield text[start : (at := end or len(text))]


def _matching_bracket_end(text: str, start: int) -> int | None:
    depth = 0
    for token in _STRUCTURE.finditer(text, start):
        depth += {"[": 1, "{": 1, "]": -1, "}": -1}.get(token[0], 0)
        if not depth:
            return token.end()
    return None


def schema_errors(data: Any, schema: Validator) -> list[str]:
    try:
        return [_describe_error(best_match([error])) for error in schema.iter_errors(data)]
    except RecursionError:
        return ["the schema refers to itself without end"]
    except OverflowError:
        return ["a number in it is too large"]


def _describe_error(error: ValidationError) -> str:
    """Describe an error, shortening the quoted value, which would bury the rule that it breaks."""
    value = repr(error.instance)
    message = error.message.replace(value, f"{value[:60]}…") if len(value) > 80 else error.message
    return f"at {error.json_path}: {message}"
