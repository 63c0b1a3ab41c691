"""A model's reply as the value that templates see."""

import re
from collections.abc import Iterator
from typing import Any

from ctxflow.data.masking import Masker
from ctxflow.data.messages import Reply
from ctxflow.data.reasoning import answer_in
from ctxflow.data.values import Text

_OPENING = re.compile(r"( *)(`{3,}(?=[^`]*$)|~{3,})(.*)")
_PATH = r"(?P<path>(?:[\w.@+-]+/)*(?:[\w@+-][\w.@+-]*)?\.[A-Za-z]\w{0,9}|Dockerfile|Makefile)"
_IN_INFO = re.compile(rf"""(?:^|[\s:=])["']?{_PATH}["']?(?=[\s}}]|$)""")
_LABEL = r"(?:(?:file ?name|file|path|文件名?)\W{1,4})?"
_ABOVE = re.compile(rf"(?:[#*`_>\s-]|\d+\. )*{_LABEL}{_PATH}[*`_:：\s]*", re.IGNORECASE)
_IN_COMMENT = re.compile(rf"\s*(?:#|//|--|/\*|<!--) *{_LABEL}{_PATH}\s*(?:\*/|-->)?\s*", re.I)


def step_data(reply: Reply, masker: Masker) -> dict[str, Any]:
    """Return what a step keeps of its last reply, which is also what its cache entry holds."""
    reasoning = masker.value(reply.reasoning_text)
    return {"text": reply.text, "finish_reason": reply.finish_reason, "reasoning": reasoning}


def step_value(text: str, /, **more: Any) -> Text:
    blocks = list(code_blocks(answer_in(text)))
    code = blocks[0]["code"] if blocks else None
    return Text(text, **{"text": text, "code": code, "blocks": blocks, **more})


def code_blocks(text: str) -> Iterator[dict[str, Any]]:
    """As in CommonMark, a block ends at a fence at least as long as its own, or with the text."""
    lines, above = iter(text.replace("\r\n", "\n").split("\n")), ""
    for line in lines:
        opening = _OPENING.match(line)
        if opening is None:
            above = line if line.strip() else above
            continue
        indent, fence = len(opening[1]), opening[2]
        closing = re.compile(rf" {{0,{indent + 3}}}{fence}{fence[0]}*\s*")
        code, is_closed = [], False
        for inner in lines:
            if is_closed := bool(closing.fullmatch(inner)):
                break
            code.append(inner[:indent].lstrip(" ") + inner[indent:])
        yield {
            **_named(opening[3].strip(), above, code),
            "code": "\n".join(code),
            "closed": is_closed,
        }
        above = ""


def _named(info: str, above: str, code: list[str]) -> dict[str, str | None]:
    """Models put the path in the fence, on the line above it, or in a first comment."""
    language = re.match(r"[\w+#-]+(?=[\s:{]|$)", info)
    found = (
        _IN_INFO.search(info[:300])
        or _ABOVE.fullmatch(above[:300])
        or _IN_COMMENT.fullmatch("".join(code[:1])[:300])
    )
    return {
        "language": language[0].lower() if language else None,
        "path": found["path"] if found else None,
    }
