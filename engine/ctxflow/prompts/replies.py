"""A model's reply as the value that templates see."""

import re

from ctxflow.values import Text

_OPENING = re.compile(r"( *)(`{3,}(?=[^`]*$)|~{3,})")


def step_value(text: str) -> Text:
    return Text(text, text=text, code=first_code_block(text))


def first_code_block(text: str) -> str | None:
    """As in CommonMark, a block ends at a fence at least as long as its own, or with the text."""
    lines = iter(text.replace("\r\n", "\n").split("\n"))
    opening = next((match for line in lines if (match := _OPENING.match(line))), None)
    if opening is None:
        return None
    indent, fence = len(opening[1]), opening[2]
    closing = re.compile(rf" {{0,{indent + 3}}}{fence}{fence[0]}*\s*")
    code = []
    for line in lines:
        if closing.fullmatch(line):
            break
        code.append(line[:indent].lstrip(" ") + line[indent:])
    return "\n".join(code)
