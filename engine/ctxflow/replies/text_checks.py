"""Checks a reply against a regular expression, or checks that its code parses. No code is run."""

import ast
import json
import tomllib
import warnings
from collections.abc import Callable, Iterator
from xml.parsers import expat

import yaml

from ctxflow.language.spec import RegexCheck
from ctxflow.replies.step_value import code_blocks


def _parse_python(code: str) -> None:
    with warnings.catch_warnings(action="ignore"):
        compile(code, "<reply>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)


_PARSERS: dict[str, Callable[[str], object]] = {
    "python": _parse_python,
    "json": json.loads,
    "yaml": lambda code: list(yaml.compose_all(code, yaml.SafeLoader)),
    "toml": tomllib.loads,
    "xml": lambda code: expat.ParserCreate().Parse(code.strip(), True),
}
_PARSE_ERRORS = (
    SyntaxError,
    ValueError,
    OverflowError,
    RecursionError,
    MemoryError,
    yaml.YAMLError,
    expat.ExpatError,
)
_LANGUAGE_ALIASES = {"py": "python", "python3": "python", "yml": "yaml"}


def regex_findings(check: RegexCheck, reply: str) -> Iterator[str]:
    found, pattern = check.pattern.search(reply), check.pattern.pattern
    if check.must_match and not found:
        yield check.message or f"the reply must match the regular expression {pattern}"
    elif found and not check.must_match:
        yield check.message or f"the reply must not contain `{found[0][:100]}`"


def syntax_findings(wanted: str | None, reply: str) -> Iterator[str]:
    """Yield the syntax errors in the reply's code.

    If no language is `wanted`, each block is checked in its own language, provided that there is a
    parser for it.
    """
    blocks = [(_language(each), each) for each in code_blocks(reply)]
    if wanted and not blocks:
        blocks = [(wanted, {"path": None, "code": reply})]
    elif wanted:
        label = wanted if wanted in dict(blocks) else None
        blocks = [(wanted, block) for language, block in blocks if language == label]
    if not any(block["code"].strip() for _, block in blocks):
        yield f"the reply has no fenced block of {wanted or 'any'} code"
    for language, block in blocks:
        try:
            _PARSERS.get(language or "", str)(block["code"])
        except _PARSE_ERRORS as error:
            yield f"{block['path'] or 'the code'} is not valid {language}: {_reason(error)}"


def _language(block: dict[str, str]) -> str | None:
    name = block["language"] or (block["path"] or "").rpartition(".")[2]
    return _LANGUAGE_ALIASES.get(name, name) or None


def _reason(error: BaseException) -> str:
    if isinstance(error, SyntaxError):
        line = f": {error.text.strip()}" if error.text else ""
        return f"{error.msg}, on line {error.lineno}{line}"
    return " ".join(str(error).split()) or "it is nested too deeply"
