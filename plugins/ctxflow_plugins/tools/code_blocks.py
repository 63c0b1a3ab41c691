"""Picks the block of a reply that is meant for a file, and finds what is wrong with it."""

import ast
import json
import re
import tomllib
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Block = dict[str, Any]

_COMMENT = re.compile(r"^[ \t]*(?:(?:#|//|--|/\*|<!--|\{/\*)|\.\.\.[ \t]*(?:#|//|\())(.*)$", re.M)
_ELLIPSIS = re.compile(r"\.\.\.|…")
# With an ellipsis, any of these words is enough. Without one, a comment must say it in full.
_OMISSION_WORDS = re.compile(
    r"\b(rest|remaining|existing|previous|other|same|unchanged|omitted)\b|其余|其他|省略|不变|原有",
    re.IGNORECASE,
)
_OMISSION = re.compile(
    r"\b(rest of|remaining|existing|previous|other) (the |your )?"
    r"(code|file|class|methods|functions|fields|imports|implementation)\b.{0,20}"
    r"\b(unchanged|the same|as before|as is|here|omitted)\W*$"
    r"|^\W*(\.\.\.|…|same as before|(此处)?省略)\W*$"
    r"|\bomitted for brevity\b|(其余|其他|以下|原有).{0,6}(保持不变|不变|省略|同上)\W*$",
    re.IGNORECASE,
)
# Models put these beside their code: commands to run, changes to make and results to expect.
_ASIDES = {"sh", "bash", "shell", "console", "powershell", "cmd", "diff", "patch", "json"}


def _parse_python(code: str) -> None:
    with warnings.catch_warnings(action="ignore"):
        ast.parse(code)


_PARSERS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys((".py", ".python"), _parse_python),
    ".json": json.loads,
    ".toml": tomllib.loads,
}


def block_for(path: str, blocks: list[Block]) -> Block:
    """Pick the block for a file: by its name, then by its language, then the longest."""
    languages = {Path(path).suffix[1:].lower(), *_languages_of(path)}

    def fit(block: Block) -> tuple[bool, bool, bool, int]:
        language, size = block.get("language"), len(str(block.get("code")))
        return block.get("path") == path, language in languages, not language, size

    return max(blocks, key=fit)


def _lexer_for(path: str) -> Any:
    """Return Pygments' lexer class for a file, or None if it has none."""
    from pygments.lexers import find_lexer_class_for_filename

    return find_lexer_class_for_filename(Path(path).name)


def _languages_of(path: str) -> list[str]:
    """Return the names that a fence may give to a file's language, the usual one first."""
    return list(getattr(_lexer_for(path), "aliases", ()))


def language_problem(path: str, block: Block) -> str | None:
    """Say so if a block that was not written for this file is plainly in another language.

    Models often label a block with a related language, such as `js` for TypeScript. That passes.
    """
    language, own = block.get("language"), _languages_of(path)
    if not language or not own or "text" in own or block.get("path") == path:
        return None
    is_foreign = language in _ASIDES or ("markdown" in own and language not in ("text", "txt"))
    if is_foreign and language not in (Path(path).suffix[1:].lower(), *own):
        return f"the reply's block is {language}, but {path} needs a block of {own[0]}"
    return None


def fence_problem(block: Block) -> str | None:
    """Say why the block may be only part of its file, if it may."""
    if block.get("closed") is False:
        return "the reply ends inside a block of code"
    if block.get("ambiguous"):
        return (
            f"{block.get('path') or 'a block'} seems to hold a ``` fence of its own, which cuts it "
            "short; the whole file must be in a longer fence, such as ````"
        )
    return None


def code_problems(name: str, code: str, before: str = "") -> Iterator[str]:
    """Yield the reasons not to save `code` as this file, but none that `before` has as well."""
    for comment in _COMMENT.finditer(code):
        line = comment[0].strip()
        is_elided = _ELLIPSIS.search(line) and _OMISSION_WORDS.search(line)
        if (is_elided or _OMISSION.search(comment[1])) and line not in before:
            yield f"{name} leaves code out at `{line[:100]}`; the whole file must be given"
            break
    if _has_only_comments(name, code) and not (before and _has_only_comments(name, before)):
        yield f"{name} has only comments; the whole file must be given"
    if (error := _syntax_error(name, code)) and not (before and _syntax_error(name, before)):
        yield f"{name} does not parse: {error}"


def _has_only_comments(name: str, code: str) -> bool:
    from pygments.token import Comment

    lexer = _lexer_for(name)
    kinds = (kind for kind, text in lexer().get_tokens(code) if text.strip()) if lexer else ()
    first = next(iter(kinds), None)
    plain = (Comment, Comment.Single, Comment.Multiline)  # Pygments calls `#include` a comment too.
    return first in plain and all(kind in plain for kind in kinds)


def _syntax_error(name: str, code: str) -> str | None:
    try:
        _PARSERS.get(Path(name).suffix.lower(), str)(code)
    except SyntaxError as error:
        return f"{error.msg}, on line {error.lineno}"
    except (ValueError, RecursionError, MemoryError) as error:
        return str(error) or "it is nested too deeply"
    return None
