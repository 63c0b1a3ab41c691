"""Reads a text file so that it can be written back with the same encoding and line endings."""

import codecs
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import ctxflow

MAX_BYTES = 16 * 1024 * 1024
LINE_END = re.compile(r"\r\n|\r|\n")

_DECLARATION = re.compile(rb"""(?:#.*\n)?(?:#|<\?xml ).*?coding[:=][ \t"']*([-\w.]+)""")

# A codec with an explicit byte order keeps the byte order mark as a character, and writes it back.
_EXPLICIT_BYTE_ORDER = {
    ("utf-16", codecs.BOM_LE): "utf-16-le",
    ("utf-16", codecs.BOM_BE): "utf-16-be",
    ("utf-32", codecs.BOM_LE): "utf-32-le",
    ("utf-32", b"\0\0"): "utf-32-be",
}


@dataclass(frozen=True)
class Source:
    """A text file in the workspace, as it was when it was read."""

    path: Path
    name: str
    """The path relative to the workspace."""
    text: str = ""
    """The text, with its original line endings."""
    data: bytes | None = None
    """The file's bytes, or None if it does not exist yet."""
    codec: str = "utf-8"
    bom: str = ""

    def match_line_endings(self, text: str, like: str = "") -> str:
        """Convert text to the most common line ending in `like`, or else in this file."""
        ends = LINE_END.findall(like) or LINE_END.findall(self.text)
        return LINE_END.sub(Counter(ends).most_common(1)[0][0], text) if ends else text

    def encoded(self, text: str) -> bytes:
        """Encode new text as the file was encoded, or fail if that would corrupt it."""
        if self.data is not None and (self.bom + self.text).encode(self.codec) != self.data:
            raise ctxflow.ToolError(
                f"{self.name} cannot be saved as {self.codec} without changing other bytes of it; "
                "convert it to UTF-8 first"
            )
        try:
            return (self.bom + text).encode(self.codec)
        except UnicodeEncodeError as error:
            lacking = ascii(error.object[error.start])
            raise ctxflow.ToolError(
                f"{self.name} is saved as {self.codec}, which has no {lacking}; leave that out"
            ) from None


def relative_name(context: ctxflow.RunContext, path: Path) -> str:
    return path.relative_to(context.workspace.resolve()).as_posix()


def read_source(path: Path, name: str) -> Source:
    try:
        if not path.is_file():  # Opening a pipe or a device could block for ever.
            path.stat()
            kind = "a folder" if path.is_dir() else "not an ordinary file"
            raise ctxflow.ToolError(f"{name} is {kind}; name a file")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        raise ctxflow.ToolError(f"there is no file {name}; check the path") from None
    except OSError as error:
        raise ctxflow.ToolError(f"cannot read {name}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise ctxflow.ToolError(f"{name} is over the limit of {MAX_BYTES:,} bytes")
    codec = _declared(data) or ctxflow.find_encoding(data, name=name)
    ctxflow.decode_text(data, name=name, encoding=codec)  # This raises if the file is not text.
    codec = _EXPLICIT_BYTE_ORDER.get((codec or "", data[:2]), codec or "utf-8")
    text = data.decode(codec, "replace")
    bom = "\ufeff" if text.startswith("\ufeff") else ""
    return Source(path, name, text[len(bom) :], data, codec, bom)


def _declared(data: bytes) -> str | None:
    """Return the encoding that a Python, Ruby or XML file declares, if the file is valid in it."""
    found = _DECLARATION.match(data[:400])
    with suppress(LookupError, UnicodeError):
        if found and data.decode(codec := found[1].decode()).startswith(found[0].decode()):
            return codec
    return None


def lines_of(text: str) -> list[str]:
    """Split text into lines as an editor does. `str.splitlines` also splits at form feeds."""
    lines = LINE_END.split(text)
    return lines if lines[-1] else lines[:-1]
