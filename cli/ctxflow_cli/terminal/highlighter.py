"""Colours the fenced code in text that arrives in pieces."""

import re

from rich.console import Console
from rich.syntax import Syntax

from ctxflow_cli import streams

_FENCE = re.compile(r" *(`{3,}|~{3,}) *([\w+#-]*)[^`]*")
_MAY_BEGIN_FENCE = re.compile(r" *(`{0,2}|~{0,2}|(```|~~~).*)", re.DOTALL)
_LINES_OF_CONTEXT = 40


class Highlighter:
    """Highlights the code blocks in a streamed reply.

    Prose is passed on at once. Code is passed on a line at a time, since its colours depend on the
    rest of the line.
    """

    def __init__(self) -> None:
        self._console = Console(file=streams.result_stream(), soft_wrap=True)
        self._buffer = ""
        self._is_prose = False
        self._fence = ""
        self._language = ""
        self._code: list[str] = []

    def feed(self, text: str) -> str:
        """Add text, and return what can be shown now, already escaped for a terminal."""
        shown = []
        for piece in re.findall(r"[^\n]*\n|[^\n]+", streams.escape_controls(text)):
            self._buffer += piece
            if not (self._fence or self._is_prose):
                self._is_prose = not _MAY_BEGIN_FENCE.fullmatch(self._buffer)
            if self._is_prose or piece.endswith("\n"):
                shown.append(self.flush())
            if piece.endswith("\n"):
                self._is_prose = False
        return "".join(shown)

    def flush(self) -> str:
        """Return the buffered text, highlighted if it is a line of code."""
        text, self._buffer = self._buffer, ""
        line = text.rstrip("\r\n")
        fence = None if self._is_prose else _FENCE.fullmatch(line)
        if fence and not self._fence:
            self._fence, self._language, self._code = fence[1], fence[2].lower(), []
        elif fence and not fence[2] and fence[1].startswith(self._fence):
            self._fence = ""
        elif self._fence and self._language and line:
            return self._coloured(line) + text[len(line) :]
        return text

    def _coloured(self, line: str) -> str:
        self._code = [*self._code[-_LINES_OF_CONTEXT:], line]
        syntax = Syntax("", self._language, theme="ansi_dark", background_color="default")
        lines = syntax.highlight("\n".join(self._code)).split("\n")
        with self._console.capture() as captured:
            self._console.print(lines[-1], end="")
        return captured.get()
