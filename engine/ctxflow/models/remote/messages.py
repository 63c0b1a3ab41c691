"""A prompt's messages as one provider must be sent them."""

from collections.abc import Sequence
from typing import Any

from ctxflow.data.messages import INLINE_REASONING, Message, prefix_digest
from ctxflow.models.providers import Provider
from ctxflow.models.resolver import Model
from ctxflow.store.types import storable

_STANDARD_FIELDS = frozenset({"role", "content", "tool_call_id"})
_SIGNED_FIELDS = ("thinking_blocks", "reasoning_details")
# Providers that demand a message's reasoning accept this where none was kept.
_NO_REASONING = " "


def wire_messages(
    model: Model, rules: Provider, messages: Sequence[Message]
) -> list[dict[str, Any]]:
    """Return the messages in OpenAI's form, with the reasoning that this model needs back."""
    # The tools are part of what a signature binds.
    drops_tools = rules.ignores_tool_choice and model.parameters.get("tool_choice") == "none"
    sent = []
    for index, message in enumerate(messages):
        data = message.to_dict()
        if rules.refuses_reasoning or (message.origin and message.origin.model != model.name):
            data = _without_provider_fields(data)
        elif rules.binds_thinking and (drops_tools or _has_new_prefix(message, messages[:index])):
            data = {key: value for key, value in data.items() if key not in _SIGNED_FIELDS}
        if inline := data.pop(INLINE_REASONING, None):
            data["content"] = f"<think>\n{inline}\n</think>\n\n{data['content']}"
        if "tools" in model.parameters and _needs_reasoning(rules, message):
            data.setdefault("reasoning_content", _NO_REASONING)
        sent.append(data | {"content": storable(data["content"])})
    return sent


def _has_new_prefix(message: Message, before: Sequence[Message]) -> bool:
    """A cut or a late slot changes what came before a message when the model wrote it."""
    origin = message.origin
    return bool(origin and message.reasoning and origin.prefix != prefix_digest(before))


def _needs_reasoning(rules: Provider, message: Message) -> bool:
    if message.role != "assistant" or rules.refuses_reasoning:
        return False
    return rules.needs_reasoning == "every message" or (
        rules.needs_reasoning == "tool calls" and bool(message.tool_calls)
    )


def _without_provider_fields(data: dict[str, Any]) -> dict[str, Any]:
    """One model's reasoning and signatures mean nothing to another, which may refuse them."""
    plain = {key: value for key, value in data.items() if key in _STANDARD_FIELDS}
    if calls := data.get("tool_calls"):
        kept = ("id", "type", "function")
        plain["tool_calls"] = [{key: call[key] for key in kept if key in call} for call in calls]
    return plain
