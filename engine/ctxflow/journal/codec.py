"""Converts events to and from JSON. A long value is a blob, stored once under its digest."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, fields
from typing import Any

from ctxflow import events
from ctxflow.data.messages import (
    Attachment,
    Message,
    Reply,
    Segment,
    TemplateUsed,
    ThinkingPart,
    ToolCall,
)
from ctxflow.data.values import freeze, pack, unpack
from ctxflow.journal.entries import (
    AnswerGiven,
    AttachmentRead,
    AttemptEnded,
    AttemptStarted,
    CheckRan,
    HistoryKept,
    OptionalReads,
    RelayReceived,
    RequestDigest,
    SummaryMissed,
    ToolRerun,
    TryFailed,
    UploadKept,
    WindowReported,
)
from ctxflow.journal.redaction import Redactor

_MIN_BLOB_CHARACTERS = 1024
# A wire name never changes. A field that is renamed keeps its old one as `wire_name` metadata.
_KINDS: dict[str, Any] = {
    "Heading": AttemptStarted,
    "Keyed": RequestDigest,
    "Viewed": OptionalReads,
    "Redone": ToolRerun,
    "CheckRan": CheckRan,
    "WindowReported": WindowReported,
    "SummaryMissed": SummaryMissed,
    "AttachmentRead": AttachmentRead,
    "RelayReceived": RelayReceived,
    "AnswerGiven": AnswerGiven,
    "UploadKept": UploadKept,
    "HistoryKept": HistoryKept,
    "TryFailed": TryFailed,
    "Ended": AttemptEnded,
    # The public events are stored under their class names, which are frozen as part of the API.
    **{
        name: kind
        for name, kind in vars(events).items()
        if isinstance(kind, type) and issubclass(kind, events.Event)
    },
}
_WIRE_NAMES = {kind: name for name, kind in _KINDS.items()}
# For each kind, the attribute that each stored field is read from.
_FIELDS = {
    kind: {field.metadata.get("wire_name", field.name): field.name for field in fields(kind)}
    for kind in _KINDS.values()
}
# The fields that hold users' or models' data. The others are names, which masking would break.
_CONTENT = frozenset({
    *("inputs", "given", "value", "output", "result", "arguments", "tools", "parameters"),
    *("text", "findings", "error", "message"),
})  # fmt: skip
_TUPLES = frozenset({"nodes", "findings", "changed", "tools", "snapshot"})


def wire_fields() -> list[str]:
    """List every field that a journal can hold, as `Kind.field`."""
    return [f"{_WIRE_NAMES[kind]}.{name}" for kind, names in _FIELDS.items() for name in names]


class Encoder:
    """Turns events into journal entries, masking credentials and collecting `blobs`."""

    def __init__(self, redactor: Redactor) -> None:
        self.blobs: dict[str, str] = {}
        self._redactor = redactor
        self._is_masked = False

    def to_json(self, batch: Iterable[events.Event]) -> str:
        """Encode events as one row of a journal."""
        return json.dumps([self._entry(each) for each in batch], separators=(",", ":"))

    def _entry(self, event: events.Event) -> dict[str, Any]:
        self._is_masked = False
        entry = {"event": _WIRE_NAMES[type(event)]}
        for name, attribute in _FIELDS[type(event)].items():
            entry[name] = self._field(name, getattr(event, attribute))
        return {**entry, "masked": True} if self._is_masked else entry

    def _field(self, name: str, value: Any) -> Any:
        if name in _CONTENT:
            return self._content(value)
        if name == "messages":
            return [self._message(each) for each in value]
        if name == "reply" and value:
            own = {field.name: getattr(value, field.name) for field in fields(value)}
            return own | {key: self._content(own[key]) for key in _REPLY_CONTENT}
        if name in ("shape", "base64"):  # Masking would break these.
            return self._inline_or_blob(json.dumps(pack(value)))
        return value

    def _message(self, message: Message) -> dict[str, Any]:
        return {
            "role": message.role,
            "segments": [[self._content(each.text), each.sources] for each in message.segments],
            "tool_calls": self._content(message.tool_calls),
            "tool_call_id": message.tool_call_id,
            "templates": [asdict(each) for each in message.templates],
            "reasoning": self._content(message.reasoning),
            **({"attachments": message.attachments} if message.attachments else {}),
        }

    def _content(self, value: Any) -> Any:
        if value is None or isinstance(value, int | float):
            return value
        text, is_masked = self._redactor.dump(freeze(value))
        self._is_masked |= is_masked
        return self._inline_or_blob(text)

    def _inline_or_blob(self, text: str) -> Any:
        if len(text) < _MIN_BLOB_CHARACTERS:
            return json.loads(text)
        digest = hashlib.sha256(text.encode()).hexdigest()[:32]
        self.blobs[digest] = text
        return {"bulk": digest}


_REPLY_CONTENT = ("text", "tool_calls", "reasoning", "reasoning_text")


class Decoder:
    def __init__(self, blobs: Mapping[str, str]) -> None:
        self._blobs = blobs
        self._decoded: dict[str, Any] = {}
        self._readers: dict[str, Callable[[Any], Any]] = {
            **dict.fromkeys((*_CONTENT, "shape", "base64"), self._content),
            "messages": lambda data: tuple(map(self._message, data)),
            "reply": lambda data: data and self._reply(data),
        }

    def event(self, entry: Mapping[str, Any]) -> events.Event:
        kind, values = _KINDS[entry["event"]], {}
        for name in entry.keys() & _FIELDS[kind]:
            value = self._readers[name](entry[name]) if name in self._readers else entry[name]
            values[_FIELDS[kind][name]] = tuple(value) if name in _TUPLES else value
        event: events.Event = kind(**values)
        return event

    def _reply(self, data: dict[str, Any]) -> Reply:
        own = data | {key: self._content(data.get(key)) for key in _REPLY_CONTENT}
        own["tool_calls"] = tuple(map(ToolCall, own["tool_calls"]))
        own["reasoning"] = ThinkingPart.of(own["reasoning"])
        return Reply(**own)

    def _message(self, data: dict[str, Any]) -> Message:
        return Message(
            data["role"],
            tuple(Segment(self._content(text), tuple(of)) for text, of in data["segments"]),
            tuple(map(ToolCall, self._content(data["tool_calls"]))),
            data["tool_call_id"],
            tuple(TemplateUsed(**each) for each in data["templates"]),
            ThinkingPart.of(self._content(data["reasoning"])),
            attachments=tuple(map(Attachment, data.get("attachments", ()))),
        )

    def _content(self, data: Any) -> Any:
        if not (isinstance(data, dict) and "bulk" in data):
            return unpack(data)
        if data["bulk"] not in self._decoded:
            self._decoded[data["bulk"]] = unpack(json.loads(self._blobs[data["bulk"]]))
        return self._decoded[data["bulk"]]
