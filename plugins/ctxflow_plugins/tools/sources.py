"""A text file, held so that it can be written back as it was saved."""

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

# A codec of one byte order keeps the mark as a character, and so writes it back.
_ORDERED = {
    ("utf-16", codecs.BOM_LE): "utf-16-le",
    ("utf-16", codecs.BOM_BE): "utf-16-be",
    ("utf-32", codecs.BOM_LE): "utf-32-le",
    ("utf-32", b"\0\0"): "utf-32-be",
}


@dataclass(frozen=True)
class Source:
    path: Path
    name: str
    """Relative to the workspace."""
    text: str = ""
    """With its own line ends."""
    data: bytes | None = None
    """None if there is no such file yet."""
    codec: str = "utf-8"
    mark: str = ""

    def with_own_ends(self, text: str, like: str = "") -> str:
        """The text with the line ends of `like`, or else those that the file has most of."""
        ends = LINE_END.findall(like) or LINE_END.findall(self.text)
        return LINE_END.sub(Counter(ends).most_common(1)[0][0], text) if ends else text

    def encoded(self, text: str) -> bytes:
        if self.data is not None and (self.mark + self.text).encode(self.codec) != self.data:
            raise ctxflow.ToolError(
                f"{self.name} cannot be saved as {self.codec} without changing other bytes of it; "
                "convert it to UTF-8 first"
            )
        try:
            return (self.mark + text).encode(self.codec)
        except UnicodeEncodeError as error:
            lacking = ascii(error.object[error.start])
            raise ctxflow.ToolError(
                f"{self.name} is saved as {self.codec}, which has no {lacking}; leave that out"
            ) from None


def name_in(context: ctxflow.RunContext, path: Path) -> str:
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
    ctxflow.decode_text(data, name=name, encoding=codec)  # It says why, if this is not text.
    codec = _ORDERED.get((codec or "", data[:2]), codec or "utf-8")
    text = data.decode(codec, "replace")
    mark = "\ufeff" * text.startswith("\ufeff")
    return Source(path, name, text[len(mark) :], data, codec, mark)


def _declared(data: bytes) -> str | None:
    """The encoding that Python, Ruby or XML names at the top of a file, if the file is in it."""
    found = _DECLARATION.match(data[:400])
    with suppress(LookupError, UnicodeError):
        if found and data.decode(codec := found[1].decode()).startswith(found[0].decode()):
            return codec
    return None


def lines_of(text: str) -> list[str]:
    """As an editor numbers them, which `str.splitlines` does not."""
    lines = LINE_END.split(text)
    return lines if lines[-1] else lines[:-1]
