"""The one way from a run to producers, tools, models and the time of day.

Waiting uses the event loop's clock, so a loop with a virtual clock replaces the rest.
"""

import time
from collections.abc import Awaitable, Mapping, Sequence
from functools import cache
from typing import Any

from ctxflow.data.messages import Message, Reply
from ctxflow.language.spec import ECHO
from ctxflow.models.backend import Backend, ReplyListener, Reporter
from ctxflow.models.echo import Echo
from ctxflow.models.local.backend import Local
from ctxflow.models.resolver import LOCAL_PREFIX, Model
from ctxflow.plugins.call import Call
from ctxflow.plugins.calling import call_producer
from ctxflow.plugins.context import RunContext
from ctxflow.plugins.producer import Producer
from ctxflow.tools.usable import Usable


class Effects:
    def now(self) -> float:
        return time.time()

    def produce(
        self,
        producer: Producer,
        arguments: Mapping[str, Any],
        call: Call,
        context: RunContext | None,
    ) -> Awaitable[Any]:
        """There is a `context` if the producer takes one."""
        return call_producer(producer, arguments, call, context)

    async def use_tool(
        self, tool: Usable, arguments: Mapping[str, Any], call: Call, context: RunContext
    ) -> Any:
        return await tool.run(arguments, call, context)

    async def prepare(self, model: Model, reporter: Reporter) -> None:
        await _backend(model.name).prepare(model, reporter)

    async def generate(
        self, model: Model, messages: Sequence[Message], listener: ReplyListener
    ) -> Reply:
        return await _backend(model.name).generate(model, messages, listener)


@cache
def _backend(name: str) -> Backend:
    if name == ECHO:
        return Echo()
    if name.startswith(LOCAL_PREFIX):
        return Local()
    from ctxflow.models.remote.backend import RemoteBackend

    return RemoteBackend()
