"""Keeps tool calls together with their results."""

from collections.abc import Iterable, Mapping
from typing import Any


def is_message(item: object) -> bool:
    if not isinstance(item, Mapping) or not isinstance(item.get("content"), str):
        return False
    calls = item.get("tool_calls") or []
    return (
        item.get("role") in ("user", "assistant", "tool")
        and isinstance(item.get("tool_call_id", ""), str)
        and isinstance(calls, list)
        and all(isinstance(call, Mapping) and isinstance(call.get("id"), str) for call in calls)
    )


def exchanges(messages: Iterable[Mapping[str, Any]]) -> list[list[dict[str, Any]]]:
    """Group messages, so that each group is a tool call with its results or one other message.

    Providers refuse a call with no result, a result with no call and an empty message, so those are
    left out. A result that came after other messages is moved up to its call. An empty user message
    gets placeholder text instead, since some models need the roles to alternate.
    """
    groups: list[list[dict[str, Any]]] = []
    awaited: dict[str, list[dict[str, Any]]] = {}
    for message in map(dict, messages):
        if message["role"] == "user" and not message["content"].strip():
            message["content"] = "(no text)"
        if message["role"] != "tool":
            groups.append([message])
            awaited |= {call["id"]: groups[-1] for call in message.get("tool_calls") or ()}
        elif group := awaited.pop(message.get("tool_call_id", ""), None):
            group.append(message)
    for first, *results in groups:
        answered = {result["tool_call_id"] for result in results}
        if calls := [c for c in first.pop("tool_calls", None) or () if c["id"] in answered]:
            first["tool_calls"] = calls
    return [group for group in groups if group[1:] or group[0]["content"].strip()]
