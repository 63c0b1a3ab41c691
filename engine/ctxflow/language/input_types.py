"""Converts values to the declared types of a flow's inputs."""

import json
import math
import re
import unicodedata
from pathlib import Path
from typing import Any

from ctxflow.data.values import TYPE_WORDS, NotDataError, describe, freeze, json_type

_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}


def convert_input(value: object, wanted: str, folder: Path) -> Any:
    """Convert a value to the wanted type. Text is parsed, since a command line gives only text.

    Raises ValueError with the rest of a sentence that begins with the input's name.
    """
    try:
        given = freeze(value)
        parsed = _parse(given, wanted) if isinstance(given, str) else given
    except NotDataError as error:
        raise ValueError(f"is not JSON data: {error}") from None
    if wanted == "file":
        if not isinstance(given, str) or not given:
            raise ValueError(f"must be a path, not {describe(given)}")
        return str(resolve_path(given, folder))
    if wanted == "integer" and isinstance(parsed, float) and parsed.is_integer():
        return int(parsed)
    if json_type(parsed) == wanted or (wanted, json_type(parsed)) == ("number", "integer"):
        return parsed
    advice = {"array": ', written as JSON: ["a", "b"]', "object": ', written as JSON: {"a": 1}'}
    if wanted == "string":
        hint = " (put it in quotes)"
    else:
        hint = advice.get(wanted, "") if isinstance(given, str) else ""
    raise ValueError(f"must be {TYPE_WORDS[wanted]}{hint}, not {describe(given)}")


def resolve_path(written: str, folder: Path) -> Path:
    path = Path(written)
    return folder / (path.expanduser() if path.parts[:1] == ("~",) else path)


def _parse(text: str, wanted: str) -> Any:
    word = unicodedata.normalize("NFKC", text.strip()[:200]).lower()
    if wanted == "boolean":
        return _BOOLEANS.get(word, text)
    try:
        if wanted in ("array", "object"):
            return freeze(json.loads(text))
        if wanted in ("integer", "number") and len(word) < 200:
            number = int(word) if re.fullmatch(r"[-+]?\d+", word) else float(word)
            return number if math.isfinite(number) else text
    except (ValueError, RecursionError):
        pass
    return text
