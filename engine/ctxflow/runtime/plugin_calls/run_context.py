"""The run context that a plugin's function is given."""

import asyncio
from dataclasses import replace
from functools import partial
from typing import Any

from ctxflow import events
from ctxflow.data.messages import Message, Segment
from ctxflow.data.reasoning import separate_reasoning
from ctxflow.errors import CtxflowError
from ctxflow.language.spec import Retry, SlotSpec, WorkerSpec
from ctxflow.plugins.context import Question, RunContext
from ctxflow.runtime.model_request import NodeCall
from ctxflow.runtime.nodes.prompt import token_counter
from ctxflow.runtime.run_state import RunState


class NeedsModel(CtxflowError):
    """A producer asked for a model during a dry run."""


def hook_context(run: RunState) -> RunContext:
    """Without models, whose calls belong to a node."""
    return RunContext(
        run_id=run.id,
        user=run.request.user,
        session=run.request.session,
        agent=run.flow.agent,
        client=run.request.client,
        workspace=run.flow.workspace,
        _memory=run.memory,
        _pushed=lambda slot: run.memory().pushed(slot),
        _hidden=run.secret_names,
    )


def run_context(run: RunState, node: WorkerSpec, counted_by: str) -> RunContext:
    return replace(
        hook_context(run),
        _complete=partial(_complete, run, node),
        _count_tokens=token_counter(run, counted_by),
        _read_resource=partial(_read_resource, run, node),
    )


async def _read_resource(run: RunState, node: WorkerSpec, server: str, uri: str) -> Any:
    return await run.servers.read(run, run.stream.place(node.id), server, uri)


async def _complete(run: RunState, node: WorkerSpec, question: Question) -> str:
    if run.request.dry_run:
        raise NeedsModel("a dry run calls no model")
    messages = tuple(
        Message(role, (Segment(run.masker.text(text)),))
        for role, text in (("system", question.system), ("user", question.prompt))
        if text is not None
    )
    asked = {"max_output_tokens": question.max_output_tokens, "schema": question.schema}
    chain = run.request.resolver.chain(question.model, {k: v for k, v in asked.items() if v})
    call = NodeCall(run, replace(node, retry=Retry(2)), question.model, chain, is_aside=True)
    purpose = "own" if isinstance(node, SlotSpec) else "plugin"
    run.stream.emit(
        events.PromptBuilt(run.stream.now(), node.id, call.model.name, messages, purpose)
    )
    # As a task of its own, so that the producer is not blamed for the time that it takes.
    return separate_reasoning(await asyncio.create_task(call.complete(messages))).text
