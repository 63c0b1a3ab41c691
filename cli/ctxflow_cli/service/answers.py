"""Runs a flow on a conversation, for both of OpenAI's protocols."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple
from urllib.parse import quote

from pydantic import BaseModel, ConfigDict, Field

import ctxflow
from ctxflow import events
from ctxflow_cli.reports.citations import citations_of
from ctxflow_cli.reports.questions import waiting_error
from ctxflow_cli.service import chat_messages
from ctxflow_cli.service.chat_messages import SYSTEM_ROLES, Message
from ctxflow_cli.service.errors import ApiError
from ctxflow_cli.service.run_registry import LiveRun
from ctxflow_cli.service.state import TIMEZONE, ApiRequest, Started

_MESSAGES_ON_THE_LOOP = 200
_MAX_IGNORED = 30
_NO_RETRY = {"X-Should-Retry": "false"}


class Question(BaseModel):
    """The fields that both protocols have. Any others are settings for a flow that relays."""

    model_config = ConfigDict(extra="allow")

    model: str = Field(description="A flow's name.")
    stream: bool | None = False
    user: str | None = None
    session: str | None = Field(None, description="Use this session's stored history.")
    client: str | None = Field(None, description="Saved context is private to this application.")
    timezone: str | None = Field(None, description=TIMEZONE)
    inputs: dict[str, Any] = Field({}, description="The flow's other inputs.")

    def started(self) -> Started:
        named = {key: getattr(self, key) for key in ("user", "session", "client", "timezone")}
        return Started(flow=self.model, **named)


class Piece(NamedTuple):
    """Part of a streamed answer. Without `text`, it only keeps the connection alive."""

    text: str = ""
    is_reasoning: bool = False


def message_input(flow: "ctxflow.Flow") -> str | None:
    """Return the name of the input that takes the user's message, if the flow has one.

    A flow without a `conversation` qualifies if its only required input is a string.
    """
    needed = [name for name, each in flow.inputs.items() if each.required]
    has_one_string = len(needed) == 1 and flow.inputs[needed[0]].type == "string"
    return flow.conversation_input or (needed[0] if has_one_string else None)


async def start_answer(
    request: ApiRequest, body: Question, messages: list[Message], settings: Mapping[str, Any]
) -> "Answer":
    """Start a run on the last user message. `settings` are named as in a chat request."""
    flow, started = request.flow(body.model, "model"), body.started()
    if (name := message_input(flow)) is None:
        raise ApiError(400, f"the flow `{flow.name}` takes no message; use POST /v1/runs", "model")
    settings = {key: value for key, value in settings.items() if value not in (None, [], {})}
    ignored = _ignored(flow, messages, settings)
    whose, uploaded, options = request.caller_options(started), {}, {}
    if flow.relay_steps:
        split = partial(chat_messages.for_relay, messages)
        is_long = len(messages) > _MESSAGES_ON_THE_LOOP
        history, text, rest = await asyncio.to_thread(split) if is_long else split()
        relayed = {key: settings[key] for key in settings.keys() & flow.relayed_fields}
        options["relay"] = {"messages": rest, **relayed}
    else:
        history, text, files = await asyncio.to_thread(chat_messages.conversation, messages, flow)
        if files:
            uploads = request.service.uploads
            upload = partial(chat_messages.upload, files, flow, body.inputs, uploads, whose["user"])
            uploaded = await asyncio.to_thread(upload)
            request.after_response(partial(uploads.remove, uploaded.values()))
    started.inputs = {**body.inputs, **uploaded, name: text}
    run = await request.start(started, history=None if whose["session"] else history, **options)
    return Answer(request, run, flow, ignored)


def _ignored(
    flow: "ctxflow.Flow", messages: list[Message], settings: Mapping[str, Any]
) -> list[str]:
    """List the parts of a request that will have no effect, and refuse those that must have one."""
    if settings.get("n", 1) != 1:
        raise ApiError(400, "a flow gives one answer; leave out `n`, or set it to 1", "n")
    found = [key for key in settings if key not in flow.relayed_fields and key != "n"]
    if any(each.get("name") for each in messages if each["role"] == "user"):
        found.append("messages.name")
    if flow.relay_steps:
        return found
    if settings.get("tool_choice", "auto") not in ("auto", "none"):
        problem = f"the flow `{flow.name}` has no `relay` step, so it cannot call your tools"
        raise ApiError(400, f"{problem}; leave out `tool_choice`", "tool_choice")
    roles = {"system" if m["role"] in SYSTEM_ROLES else m["role"] for m in messages}
    return [*(f"messages.{role}" for role in ("system", "tool") if role in roles), *found]


class Answer:
    """A run, seen as a model's reply. Its properties need the run to have ended."""

    def __init__(
        self, request: ApiRequest, run: LiveRun, flow: "ctxflow.Flow", ignored: list[str]
    ) -> None:
        self.run = run
        self.flow = flow
        self._request = request
        self._relaying = {f"steps.{name}" for name in flow.relay_steps}
        names = (
            re.sub(r"[^\w.]", "_", each[:40], flags=re.ASCII) for each in ignored[:_MAX_IGNORED]
        )
        own = {"Ignored": ", ".join(names), "Session": quote(run.session or "")}
        self.headers = {f"X-Ctxflow-{name}": value for name, value in own.items() if value}

    async def finish(self) -> None:
        await self._request.while_connected(self.run.handle.result(), self.run)

    async def stream(self) -> AsyncIterator[Piece]:
        """Return the pieces once the first has come, so an early failure can set the status."""
        rest = self._pieces()
        first = await self._request.while_connected(anext(rest), self.run)
        self._request.after_response(self.run.handle.cancel)

        async def pieces() -> AsyncIterator[Piece]:
            yield first
            async for piece in rest:
                yield piece

        return pieces()

    async def _pieces(self) -> AsyncIterator[Piece]:
        """A step with its own tools is not streamed, since text before a call is not the answer."""
        sent, with_tools = "", set[str]()
        relaying = self._relaying
        async for each in self.run.follow():
            match event := each[1] if each else None:
                case None:
                    yield Piece()
                case events.PromptBuilt() if event.tools and event.node not in relaying:
                    with_tools.add(event.node)
                case events.TextStreamed() if event.is_answer and event.node not in with_tools:
                    sent += event.text
                    yield Piece(event.text)
                case events.ReasoningStreamed() if event.node in relaying:
                    yield Piece(event.text, is_reasoning=True)
                case events.ModelFailed() if sent and event.may_be_billed:
                    raise _run_failed(f"the model broke off: {event.error}")
        # Reasoning with no opening tag is recognised only at the end, after it was sent as text.
        if not (self.text.startswith(sent) or ("</think>" in sent and sent.endswith(self.text))):
            raise _run_failed("the answer changed after part of it was sent")
        yield Piece(self.text[len(sent) :])

    @cached_property
    def _state(self) -> dict[str, Any]:
        state = self.run.state()
        if state["error"]:
            message = f"{state['error']} (run {state['run_id']})"
            # An agent may act on these, as by waiting or by shortening its request.
            if code := self.run.objection(self._relaying):
                raise ApiError(429 if code == "rate_limit_exceeded" else 400, message, code=code)
            raise _run_failed(message)
        if state["questions"]:
            message = waiting_error(state, f"answer at POST /v1/runs/{state['run_id']}/answers")
            raise ApiError(409, message, headers=_NO_RETRY, code="run_waiting")
        return state

    @cached_property
    def _relay_step(self) -> dict[str, Any]:
        steps = (self._state["steps"][name] for name in reversed(self.flow.relay_steps))
        return next((each for each in steps if "relayed" in each), {})

    @property
    def relayed(self) -> dict[str, Any]:
        """The tool calls and reasoning of a relay step's reply, as fields of a chat message."""
        message = self._relay_step.get("relayed", {})
        return {key: value for key, value in message.items() if key not in ("role", "content")}

    @cached_property
    def text(self) -> str:
        if "tool_calls" in self.relayed:
            return str(self._relay_step["text"])
        key, output = self.flow.conversation_output, self._state["output"]
        output = output[key] if key else output
        return output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)

    @property
    def citations(self) -> dict[str, Any]:
        cited = citations_of(self._state)
        return {"citations": cited} if cited else {}

    @property
    def finish_reason(self) -> str:
        matching = (s for s in self._state["steps"].values() if s["text"] == self.text)
        reason = next((step.get("finish_reason") for step in matching), None)
        if reason in ("length", "content_filter"):
            return str(reason)
        return "tool_calls" if "tool_calls" in self.relayed else "stop"

    @property
    def usage(self) -> dict[str, Any]:
        """The run's usage, or its relay step's, by which an agent judges its context's size."""
        return dict(self._relay_step.get("usage") or self._state["usage"])


def _run_failed(message: str) -> ApiError:
    """Return a 502 that tells the client not to retry.

    The flow has made its own retries, and a client's retry would run its tools again.
    """
    return ApiError(502, message, headers=_NO_RETRY)
