"""For the tests of a plugin."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ctxflow.diagnostics import suggest
from ctxflow.errors import ProducerError
from ctxflow.plugins import calling
from ctxflow.plugins.context import Call, RunContext
from ctxflow.plugins.producer import Producer, producer_of
from ctxflow.runtime.background import run_blocking
from ctxflow.values import freeze

__all__ = ["Called", "call_producer"]


@dataclass(frozen=True)
class Called:
    value: Any
    warnings: list[str]


def call_producer(
    function: Callable[..., Any],
    arguments: Mapping[str, Any] | None = None,
    *,
    folder: str | os.PathLike[str] = ".",
    context: RunContext | None = None,
    reply: Callable[[str], str] | None = None,
) -> Called:
    """Call a producer, sync or async, as a run would, with `arguments` as its `with`.

    Paths are relative to `folder`. `reply` scripts the model: it is given each prompt that the
    producer passes to `RunContext.complete`. Any failure is raised as a CtxflowError.
    """
    producer = producer_of(function)
    if producer is None:
        raise ProducerError("this function is no producer; put @ctxflow.producer on it")
    given = freeze(arguments or {})
    _check_names(producer, given)
    context = context or RunContext()
    if reply:

        async def complete(prompt: str, _system: str | None, _model: str) -> str:
            return reply(prompt)

        context = replace(context, _complete=complete)
    warnings: list[str] = []
    call = Call(Path(folder).absolute(), warnings.append)
    return Called(run_blocking(calling.call_producer(producer, given, call, context)), warnings)


def _check_names(producer: Producer, given: Mapping[str, Any]) -> None:
    parameters = producer.signature.parameters
    for name in given:
        if name not in parameters and not producer.signature.takes_any:
            fix = suggest(name, parameters, "remove it")
            raise ProducerError(f"producer `{producer.name}` has no argument `{name}`; {fix}")
    for name, parameter in parameters.items():
        if parameter.required and name not in given:
            raise ProducerError(f"producer `{producer.name}` needs the argument `{name}`")
