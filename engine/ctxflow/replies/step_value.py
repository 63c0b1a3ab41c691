"""Turns a model's reply into the value that templates see."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from ctxflow.data.masking import Masker
from ctxflow.data.messages import Reply
from ctxflow.data.reasoning import answer_in
from ctxflow.data.values import Text

_OPENING_FENCE = re.compile(r"( *)(`{3,}(?=[^`]*$)|~{3,})(.*)")
_PATH = r"(?P<path>(?:[\w.@+-]+/)*(?:[\w@+-][\w.@+-]*)?\.[A-Za-z]\w{0,9}|Dockerfile|Makefile)"
_PATH_IN_INFO = re.compile(rf"""(?:^|[\s:=])["']?{_PATH}["']?(?=[\s}}]|$)""")
_LABEL = r"(?:(?:file ?name|file|path|文件名?)\W{1,4})?"
_PATH_ABOVE = re.compile(rf"(?:[#*`_>\s-]|\d+\. )*{_LABEL}{_PATH}[*`_:：\s]*", re.IGNORECASE)
_PATH_IN_COMMENT = re.compile(rf"\s*(?:#|//|--|/\*|<!--) *{_LABEL}{_PATH}\s*(?:\*/|-->)?\s*", re.I)
_PROSE = ("markdown", "md", "mdx")
_COMMENT_MARKS = (("/*", "*/"), ("<!--", "-->"))


def step_data(reply: Reply, masker: Masker) -> dict[str, Any]:
    """Return what a step keeps of its last reply, which is also what its cache entry holds."""
    reasoning = masker.value(reply.reasoning_text)
    return {"text": reply.text, "finish_reason": reply.finish_reason, "reasoning": reasoning}


def step_value(text: str, /, **more: Any) -> Text:
    """Return the text with the fields `text`, `code` and `blocks`, and any in `more`."""
    blocks = code_blocks(answer_in(text))
    code = blocks[0]["code"] if blocks else None
    return Text(text, **{"text": text, "code": code, "blocks": blocks, **more})


def code_blocks(text: str) -> list[dict[str, Any]]:
    """Return the fenced code blocks in a text.

    A block whose end may really be the start of a fence inside it is marked as `ambiguous`.
    """
    blocks = list(_fenced(text))
    for block, following in pairwise(blocks):
        if following["language"] is None and _may_continue(block, following):
            block["ambiguous"] = True
    return [{key: value for key, value in each.items() if key != "fence"} for each in blocks]


def _may_continue(block: dict[str, Any], following: dict[str, Any]) -> bool:
    """Return whether an unlabelled block may be the rest of the one before it."""
    if following["fence"] != block["fence"]:
        return False
    kind = block["language"] or (block["path"] or "").rpartition(".")[2].lower()
    starts_blank = not following["code"].partition("\n")[0].strip()
    is_in_comment = any(
        block["code"].rfind(start) > block["code"].rfind(end) and end in following["code"]
        for start, end in _COMMENT_MARKS
    )
    return starts_blank or is_in_comment or (kind in _PROSE and following["path"] is None)


def _fenced(text: str) -> Iterator[dict[str, Any]]:
    """Yield each block. It ends at a fence at least as long as its own, or with the text.

    Unlike in CommonMark, a fence that names a language opens a block within the block. Models
    write a README in that way.
    """
    lines, above = iter(text.replace("\r\n", "\n").split("\n")), ""
    for line in lines:
        opening = _OPENING_FENCE.match(line)
        if opening is None:
            above = line if line.strip() else above
            continue
        indent, fence = len(opening[1]), opening[2]
        own_fence = re.compile(rf" {{0,{indent + 3}}}{fence}{fence[0]}*\s*(\w[^`]*)?")
        code, depth = [], 1
        for inner in lines:
            if found := own_fence.fullmatch(inner):
                depth += 1 if found[1] else -1
            if not depth:
                break
            code.append(inner[:indent].lstrip(" ") + inner[indent:])
        yield {
            **_language_and_path(opening[3].strip(), above, code),
            "code": "\n".join(code),
            "closed": not depth,
            "fence": fence,
        }
        above = ""


def _language_and_path(info: str, above: str, code: list[str]) -> dict[str, str | None]:
    """Find a block's language and path. The path may be in the fence, above it or in a comment."""
    language = re.match(r"[\w+#-]+(?=[\s:{]|$)", info)
    found = (
        _PATH_IN_INFO.search(info[:300])
        or _PATH_ABOVE.fullmatch(above[:300])
        or _PATH_IN_COMMENT.fullmatch("".join(code[:1])[:300])
    )
    return {
        "language": language[0].lower() if language else None,
        "path": found["path"] if found else None,
    }
