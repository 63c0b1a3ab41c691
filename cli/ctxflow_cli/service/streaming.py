"""Server-sent events."""

from collections.abc import AsyncIterator, Callable
from dataclasses import fields, is_dataclass
from typing import Any

from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from ctxflow import events
from ctxflow_cli.service.errors import encoded

KEEP_ALIVE = b": still running\n\n"
DOCUMENTED: dict[int | str, dict[str, Any]] = {
    200: {"content": {"application/json": {}, "text/event-stream": {}}}
}


class EventSource(StreamingResponse):
    def __init__(
        self, lines: AsyncIterator[bytes], on_end: Callable[[], None] | None = None
    ) -> None:
        """`on_end` is called however it ends, as when the client leaves."""
        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        super().__init__(lines, headers=headers, media_type="text/event-stream")
        self._on_end = on_end

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Under a later version, Starlette would notice the client's leaving only at its next write.
        scope = {**scope, "asgi": {"spec_version": "2.3"}}
        try:
            await super().__call__(scope, receive, send)
        finally:
            if self._on_end:
                self._on_end()


def sent(data: Any, name: str | None = None, number: int | None = None) -> bytes:
    head = (f"id: {number}\n" if number is not None else "") + (f"event: {name}\n" if name else "")
    return head.encode() + b"data: " + encoded(data) + b"\n\n"


def event_lines(number: int, event: events.Event) -> bytes:
    return sent(_plain(event), type(event).__name__, number)


def _plain(value: Any) -> Any:
    if hasattr(type(value), "to_dict"):
        return value.to_dict()
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    return [_plain(each) for each in value] if isinstance(value, tuple) else value
