"""The producers that a flow can use, described for people."""

import inspect
import os
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from ctxflow.durations import format_duration
from ctxflow.errors import InputError
from ctxflow.plugins.registry import PluginError, Registry
from ctxflow.plugins.signature import Parameter


@dataclass(frozen=True)
class ArgumentInfo:
    name: str
    accepts: str
    required: bool
    default: str | None


@dataclass(frozen=True)
class ProducerInfo:
    name: str
    origin: str
    """The package or file that provides it."""
    summary: str = ""
    arguments: tuple[ArgumentInfo, ...] = ()
    error: str | None = None
    """Why it cannot be used, if it cannot."""


def list_producers(files: Iterable[str | os.PathLike[str]] = ()) -> list[ProducerInfo]:
    """Installed producers, and those in the given plugin files. All of them are imported."""
    registry = Registry()
    for file in files:
        try:
            registry.add_file(Path(file).absolute())
        except PluginError as error:
            raise InputError(f"{error}\n  fix: {error.fix}") from None
    return [_describe(name, registry) for name in registry.names()]


def _describe(name: str, registry: Registry) -> ProducerInfo:
    try:
        producer = registry.find(name)
    except PluginError as error:
        return ProducerInfo(name, registry.origin(name), error=f"{error}; {error.fix}")
    assert producer is not None
    summary = " ".join((inspect.getdoc(producer.function) or "").split("\n\n")[0].split())
    arguments = tuple(map(_argument, producer.signature.parameters.values()))
    return ProducerInfo(name, registry.origin(name), summary, arguments)


def _argument(parameter: Parameter) -> ArgumentInfo:
    default = parameter.default
    if isinstance(default, timedelta):
        default = format_duration(default.total_seconds())
    elif isinstance(default, bool):
        default = str(default).lower()
    shown = None if default is None else str(default)
    return ArgumentInfo(parameter.name, parameter.wanted, parameter.required, shown)
