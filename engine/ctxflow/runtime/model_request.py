"""A node's calls of a model, answered from the past or the cache where they can be."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from ctxflow.data.messages import Message, Reply
from ctxflow.data.reasoning import separate_reasoning
from ctxflow.data.values import freeze, thaw
from ctxflow.language.spec import CachePolicy, StepSpec, WorkerSpec
from ctxflow.models.calls import ModelCall
from ctxflow.models.providers import configured_bases
from ctxflow.models.resolver import Model, provider_of
from ctxflow.runtime.model_watcher import Watcher
from ctxflow.runtime.run_state import RunState

if TYPE_CHECKING:
    from ctxflow.cache.cached import Cached


class NodeCall(ModelCall):
    def __init__(
        self,
        run: RunState,
        node: WorkerSpec,
        alias: str,
        chain: Sequence[Model],
        *,
        is_aside: bool = False,
    ) -> None:
        """A call `is_aside` if its reply is not the node's own text."""
        self.watcher = Watcher(run, node, is_aside)
        background = run.request.background
        super().__init__(chain, node, run.effects, run.stream, self.watcher, background=background)
        self._run = run
        self._alias = alias
        self._first = chain[0]

    def key(self, messages: Sequence[Message], more: Mapping[str, Any]) -> str:
        """It has the model that the flow names, so picking another repeats no finished call."""
        run = self._run
        if not run.has_keys:
            return ""
        named = run.request.resolver.named(self._alias)
        parameters = sorted({**self._first.flow_parameters, **more}.items())
        return run.redactor.digest(named, freeze(parameters), [m.to_dict() for m in messages])

    async def complete(
        self, messages: Sequence[Message], *, raises_overflow: bool = False, **parameters: Any
    ) -> Reply:
        run = self._run
        key = self.watcher.key = self.key(messages, parameters)
        cached = self._cached(messages, parameters)
        reply = run.past.reply(run.stream.place(self._node.id), key) if run.past else None
        if reply := reply or (_look_up(cached) if cached else None):
            self.release()
            self.watcher.replied(reply, reused=True)
            await asyncio.sleep(0)
            return reply
        reply = await super().complete(messages, raises_overflow=raises_overflow, **parameters)
        is_checked = isinstance(self._node, StepSpec) and self._node.is_checked
        may_be_faulty = is_checked and not reply.tool_calls
        if cached and self.model is self._first and not may_be_faulty:
            from ctxflow.cache.disk import Entry

            await cached.keep(Entry(run.masker.value(freeze(asdict(reply))), run.effects.now()))
        return reply

    def _cached(self, messages: Sequence[Message], more: Mapping[str, Any]) -> "Cached | None":
        """Other steps are cached whole, once their replies have passed their checks."""
        node = self._node
        if not self._run.request.caches_replies or (isinstance(node, StepSpec) and not node.tools):
            return None
        identity = ["reply", request_identity(self._first, messages), dict(more)]
        return self._run.cached(replace(node, cache=CachePolicy()), identity)


def request_identity(model: Model, messages: Sequence[Message]) -> dict[str, object]:
    headers = {name: getattr(value, "text", value) for name, value in model.headers.items()}
    return {
        "model": [model.name, model.api_base or configured_bases(provider_of(model.name))],
        "parameters": sorted(model.parameters.items()),
        "messages": [message.to_dict() for message in messages],
        **({"headers": headers} if headers else {}),
    }


def _look_up(cached: "Cached") -> Reply | None:
    if (hit := cached.look_up()) is None:
        return None
    data = thaw(hit.entry.value)
    reply = Reply(
        *(data["model"], data["text"], data["finish_reason"]),
        cost_usd=0.0,
        tool_calls=tuple(freeze(data["tool_calls"])),
        reasoning=data["reasoning"],
        reasoning_text=data.get("reasoning_text", ""),
    )
    return reply if "reasoning_text" in data else separate_reasoning(reply)
