"""Streams the XML inside a workbook."""

from collections.abc import Mapping
from typing import IO, NoReturn, Protocol
from xml.parsers import expat


class Scanner(Protocol):
    """Receives XML elements. Tags come without their namespace prefix; attributes keep theirs."""

    def start(self, tag: str, attributes: Mapping[str, str]) -> None: ...

    def end(self, tag: str, text: str) -> None:
        """Handle an end tag. `text` is all the text since the last start tag."""


def _refuse_doctype(*_args: object) -> NoReturn:
    raise ValueError("its XML declares a document type")


def scan(xml: IO[bytes], scanner: Scanner) -> None:
    pieces: list[str] = []

    def start(tag: str, attributes: dict[str, str]) -> None:
        pieces.clear()
        scanner.start(tag.rpartition(":")[2], attributes)

    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = _refuse_doctype
    parser.StartElementHandler = start
    parser.CharacterDataHandler = pieces.append
    parser.EndElementHandler = lambda tag: scanner.end(tag.rpartition(":")[2], "".join(pieces))
    with xml:
        parser.ParseFile(xml)
