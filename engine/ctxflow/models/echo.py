"""A model for tests: it replies with the last user message."""

from collections.abc import Sequence

from ctxflow.data.messages import Message, Reply
from ctxflow.models.backend import Backend, ReplyListener, Reporter
from ctxflow.models.resolver import Model


class EchoBackend(Backend):
    async def prepare(self, model: Model, reporter: Reporter) -> None:
        if "tools" in model.parameters:
            reporter.notice("the model `echo` cannot call tools; it only repeats the prompt")

    async def generate(
        self, model: Model, messages: Sequence[Message], listener: ReplyListener
    ) -> Reply:
        text = next((each.content for each in reversed(messages) if each.role == "user"), "")
        listener.on_text(text)
        return Reply(model.name, text)
