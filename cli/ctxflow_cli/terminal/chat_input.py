"""Reads a chat's messages from a terminal or a pipe."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import ctxflow


class ChatInput(Protocol):
    def read(self) -> str | None:
        """Return the next message, or None at the end of the input."""


class PipeInput:
    def __init__(self) -> None:
        self._line_number = 0

    def read(self) -> str | None:
        line = sys.stdin.buffer.readline() if sys.stdin else b""
        self._line_number += 1
        try:
            return ctxflow.decode_text(line).rstrip("\r\n") if line else None
        except ctxflow.InputError:
            message = f"line {self._line_number:,} of standard input is not text; send it as UTF-8"
            raise ctxflow.InputError(message) from None


class TerminalInput:
    """Reads messages with line editing, history and completion of commands.

    The history is kept only in memory, because a history file would survive `/clear`.
    """

    def __init__(self, commands: Iterable[str], mode: Callable[[], str]) -> None:
        from prompt_toolkit import PromptSession
        from prompt_toolkit.completion import WordCompleter
        from prompt_toolkit.key_binding import KeyBindings
        from prompt_toolkit.output import create_output

        keys = KeyBindings()

        @keys.add("escape", "enter")
        def new_line(event: Any) -> None:
            event.current_buffer.insert_text("\n")

        self._session: PromptSession[str] = PromptSession(
            lambda: f"\n{mode()}> ",
            completer=WordCompleter(list(commands), sentence=True),
            complete_while_typing=False,
            reserve_space_for_menu=0,
            key_bindings=keys,
            output=create_output(sys.stderr),
        )

    def read(self) -> str | None:
        while True:
            try:
                return self._session.prompt()
            except KeyboardInterrupt:  # Ctrl-C discards the line, as in a shell.
                continue
            except EOFError:
                return None
