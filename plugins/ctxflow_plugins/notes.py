"""The `notes` producer."""

import json
from typing import Any

import ctxflow


@ctxflow.producer
def notes(context: ctxflow.RunContext, name: str | None = None) -> Any:
    """The published note of that name; or all notes, one to a line. Field: notes."""
    found = context.memory.notes()
    if name is not None:
        return found.get(name)
    parts = (
        ctxflow.Part(f"{key}: {_as_text(value)}", [{"name": key, "value": value}], priority)
        for priority, (key, value) in enumerate(found.items())
    )
    return ctxflow.Text.from_parts("notes", parts)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
