"""A step's messages."""

from collections.abc import Iterator, Mapping
from itertools import chain

from ctxflow.errors import RenderError
from ctxflow.language.spec import StepSpec
from ctxflow.messages import Message, Segment
from ctxflow.prompts.exchanges import exchanges, is_message
from ctxflow.templates.environment import Placeholder
from ctxflow.templates.printing import check_size
from ctxflow.templates.template import Scope, Template
from ctxflow.values import Text, describe

_HISTORY_SHAPE = 'a list of messages such as {"role": "user", "content": "..."}'


def assemble(step: StepSpec, scope: Scope) -> tuple[Message, ...]:
    messages: list[Message] = []
    for part in step.messages:
        if part.role is None:
            messages += _history(part.content, scope)
            continue
        message = Message(part.role, part.content.render(scope))
        if part.role != "system" or message.content.strip():
            messages.append(message)
    check_size(sum(len(segment.text) for message in messages for segment in message.segments))
    if not messages:
        raise RenderError(f"{step.at}: every message came out empty; add a user message")
    return tuple(messages)


def _history(expression: Template, scope: Scope) -> Iterator[Message]:
    value = expression.evaluate(scope)
    if isinstance(value, Placeholder):
        yield Message("user", (Segment(str(value), expression.sources),))
        return
    fields = value.fields if isinstance(value, Text) else value
    turns = fields.get("messages", value) if isinstance(fields, Mapping) else value
    if turns and not isinstance(turns, list):
        raise RenderError(
            f"{expression.at}: history must be {_HISTORY_SHAPE}, not {describe(turns)}"
        )
    for number, turn in enumerate(turns or (), 1):
        if not is_message(turn):
            raise RenderError(
                f"{expression.at}: message {number} of the history needs the `role` user, "
                "assistant or tool, and text as its `content`"
            )
    for turn in chain.from_iterable(exchanges(turns or ())):
        segments = (Segment(str(turn["content"]), expression.sources),)
        calls = tuple(turn.get("tool_calls", ()))
        yield Message(turn["role"], segments, calls, turn.get("tool_call_id"))
