"""Reads the JSON values in a response, whether it is server-sent events or a single value."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_decode = json.JSONDecoder(strict=False).decode


class EventReader:
    """An incremental parser. Its methods raise ValueError for an event that is not JSON."""

    def __init__(self) -> None:
        self.is_done = False
        self._buffer = bytearray()
        self._data = ""
        self._other_lines: list[str] | None = []
        """The body so far, until an event shows that it is a stream."""

    def feed(self, received: bytes) -> Iterator[Any]:
        self._buffer += received
        if b"\n" in received:
            whole, _, self._buffer = self._buffer.rpartition(b"\n")
            yield from self._read(whole.decode("utf-8-sig", "replace").split("\n"))

    def finish(self) -> Iterator[Any]:
        """Read what is left. An event that was cut short is ignored."""
        yield from self._read([self._buffer.decode("utf-8-sig", "replace")])
        with suppress(ValueError):
            if self._other_lines and isinstance(body := _decode("".join(self._other_lines)), dict):
                yield body

    def _read(self, lines: list[str]) -> Iterator[Any]:
        for line in lines:
            name, _, value = line.partition(":")
            if name in ("data", "error"):  # Older builds of llama.cpp send `error:` lines.
                self._other_lines = None
                self._data += value.strip()
                if self._data == "[DONE]":
                    self._data, self.is_done = "", True
                    return
                try:
                    event = _decode(self._data)
                except ValueError:
                    continue  # The event may go on in the next line.
                self._data = ""
                yield event if name == "data" else {"error": event}
            elif self._data and not line.strip():
                raise ValueError(f"an event is not JSON: {self._data}")
            elif self._other_lines is not None and name:
                self._other_lines.append(line)
