"""Flows as models, in OpenAI's chat protocol."""

import json
import time
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Header, Response
from pydantic import BaseModel, Field

import ctxflow
from ctxflow import events
from ctxflow_cli.service.errors import ApiError, Json
from ctxflow_cli.service.run_registry import LiveRun
from ctxflow_cli.service.state import CurrentRequest, Started
from ctxflow_cli.service.streaming import (
    DONE,
    JSON_OR_EVENTS,
    KEEP_ALIVE,
    event_response,
    json_event,
)

router = APIRouter(tags=["chat"])

_STARTED_AT = int(time.time())


class Part(BaseModel):
    type: str
    text: str = ""


class Message(BaseModel):
    role: str
    content: str | list[Part] | None = None


class StreamOptions(BaseModel):
    include_usage: bool = False


class Chat(BaseModel):
    """Other keys, such as `temperature`, are passed over: the flow has its own."""

    model: str = Field(description="A flow's name.")
    messages: list[Message]
    stream: bool | None = False
    stream_options: StreamOptions | None = None
    user: str | None = None
    session: str | None = Field(None, description="Its history is then the stored one.")
    inputs: dict[str, Any] = Field({}, description="The flow's other inputs.")


@router.get("/v1/models")
async def list_models(visit: CurrentRequest) -> Json:
    flows = visit.service.flows.by_name.items()
    return Json(
        {"object": "list", "data": [_model(name) for name, flow in flows if _input_of(flow)]}
    )


@router.get("/v1/models/{model}")
async def read_model(visit: CurrentRequest, model: str) -> Json:
    return Json(_model(visit.service.flows.named(model, "model").name))


@router.post("/v1/chat/completions", responses=JSON_OR_EVENTS)
async def complete(
    visit: CurrentRequest, body: Chat, x_ctxflow_session: Annotated[str | None, Header()] = None
) -> Response:
    """The last user message is the flow's conversation input. Without a session, the messages
    before it are its history."""
    flow = visit.service.flows.named(body.model, "model")
    if (name := _input_of(flow)) is None:
        raise ApiError(400, f"the flow `{flow.name}` takes no message; use POST /v1/runs", "model")
    *earlier, last = _conversation(body.messages)
    session = body.session if body.session is not None else _from_header(x_ctxflow_session)
    inputs = {**body.inputs, name: last["content"]}
    started = Started(flow=flow.name, user=body.user, session=session, inputs=inputs)
    active = await visit.start(started, history=earlier if session is None else ())
    answer = _Answer(active, flow)
    if not body.stream:
        await visit.while_connected(active.handle.result(), active)
        return Json(answer.whole())
    pieces = answer.pieces()
    # Until there is something to send, a failure can still have its own status.
    first = await visit.while_connected(anext(pieces), active)
    has_usage = bool(body.stream_options and body.stream_options.include_usage)
    visit.cancel_after_response(active)
    return event_response(answer.chunks(first, pieces, has_usage))


def _model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": _STARTED_AT, "owned_by": "ctxflow"}


def _input_of(flow: "ctxflow.Flow") -> str | None:
    """A flow with no conversation will do, if it needs just one text."""
    needed = [name for name, each in flow.inputs.items() if each.required]
    is_plain = len(needed) == 1 and flow.inputs[needed[0]].type == "string"
    return flow.conversation_input or (needed[0] if is_plain else None)


def _from_header(value: str | None) -> str | None:
    return value and value.encode("latin-1").decode(errors="surrogateescape")


def _conversation(messages: list[Message]) -> list[dict[str, str]]:
    """Up to the last of the user's. The flow has its own system message and tools."""
    found = []
    for message in (each for each in messages if each.role in ("user", "assistant")):
        parts = message.content if isinstance(message.content, list) else []
        if any(part.type != "text" for part in parts):
            raise ApiError(400, "`messages` may hold only text; upload files instead", "messages")
        text = (
            message.content
            if isinstance(message.content, str)
            else "\n".join(p.text for p in parts)
        )
        found += [{"role": message.role, "content": text}] if text or message.role == "user" else []
    while found and found[-1]["role"] != "user":
        found.pop()
    if not found:
        raise ApiError(400, "`messages` must have one with the role `user`", "messages")
    return found


class _Answer:
    def __init__(self, active: LiveRun, flow: "ctxflow.Flow") -> None:
        self._active = active
        self._key = flow.conversation_output
        self._head = {
            "id": f"chatcmpl-{active.handle.run_id}",
            "created": int(time.time()),
            "model": flow.name,
        }

    def whole(self) -> dict[str, Any]:
        message = {"role": "assistant", "content": self._text()}
        choice = {"index": 0, "message": message, "finish_reason": self._finish_reason()}
        return self._head | {
            "object": "chat.completion",
            "choices": [choice],
            "usage": self._usage(),
        }

    async def pieces(self) -> AsyncIterator[str | None]:
        """What a step says before it calls tools is no answer, so such a step's text is held."""
        said, with_tools = "", set[str]()
        async for each in self._active.follow():
            match event := each and each[1]:
                case None:
                    yield None
                case events.PromptBuilt() if event.tools:
                    with_tools.add(event.node)
                case events.TextStreamed() if event.is_answer and event.node not in with_tools:
                    said += event.text
                    yield event.text
                case events.ModelFailed() if said and event.may_be_billed:
                    raise _failed(f"the model broke off: {event.error}")
        # Reasoning with no opening tag is recognised only at the end, and so it has been sent.
        text = self._text()
        if not (text.startswith(said) or ("</think>" in said and said.endswith(text))):
            raise _failed("the answer changed after part of it was sent")
        yield text[len(said) :]

    async def chunks(
        self, first: str | None, rest: AsyncIterator[str | None], has_usage: bool
    ) -> AsyncIterator[bytes]:
        yield self._chunk({"role": "assistant", "content": first or ""})
        try:
            async for piece in rest:
                yield self._chunk({"content": piece}) if piece else KEEP_ALIVE
        except ApiError as problem:
            yield json_event(problem.body)
            return
        yield self._chunk({}, self._finish_reason())
        if has_usage:
            yield json_event(
                self._head
                | {"object": "chat.completion.chunk", "choices": [], "usage": self._usage()}
            )
        yield DONE

    def _chunk(self, delta: dict[str, str], finish: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return json_event(self._head | {"object": "chat.completion.chunk", "choices": [choice]})

    def _text(self) -> str:
        result = self._active.result
        assert result is not None
        if result.error:
            raise _failed(f"{result.error} (run {result.run_id})")
        output = result.output[self._key] if self._key else result.output
        return output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)

    def _finish_reason(self) -> str:
        own = (s for s in self._active.state()["steps"].values() if s["text"] == self._text())
        reason = next((step.get("finish_reason") for step in own), None)
        return str(reason) if reason in ("length", "content_filter") else "stop"

    def _usage(self) -> dict[str, Any]:
        usage = self._active.state()["usage"]
        counts = {
            "prompt_tokens": usage["input_tokens"],
            "completion_tokens": usage["output_tokens"],
        }
        return {
            **counts,
            "total_tokens": sum(counts.values()),
            "prompt_tokens_details": {"cached_tokens": usage["cached_input_tokens"]},
            "completion_tokens_details": {"reasoning_tokens": usage["reasoning_tokens"]},
        }


def _failed(message: str) -> ApiError:
    """The flow has had its own retries, and a client's would run its tools again."""
    return ApiError(502, message, headers={"X-Should-Retry": "false"})
