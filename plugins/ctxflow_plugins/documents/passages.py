"""Splits long text into pieces that can be searched or summarised one by one."""

import re

_SENTENCE_END = re.compile(r"(?<=[.!?])(?=\s)|(?<=[。！？；\n])")


def sentences(text: str) -> list[str]:
    """Split text into sentences, which give the same text when they are joined."""
    return [piece for piece in _SENTENCE_END.split(text) if piece]


def passages(text: str, size: int) -> list[str]:
    """Split text into runs of sentences, each of at most `size` bytes.

    The size is in bytes because a Chinese character takes three, and says about as much as three
    letters. A sentence is split only if it is longer than `size`.
    """
    found, room = [""], size
    for sentence in sentences(text):
        step = size if sentence.isascii() else max(size // 4, 1)
        pieces = (
            [sentence] if _size(sentence) <= size else re.findall(f"(?s).{{1,{step}}}", sentence)
        )
        for piece in pieces:
            if _size(piece) > room and found[-1]:
                found.append("")
                room = size
            found[-1] += piece
            room -= _size(piece)
    return [passage for passage in found if passage.strip()]


def _size(text: str) -> int:
    return len(text.encode("utf-8", "replace"))
