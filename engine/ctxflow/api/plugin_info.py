"""Describes the producers and tools that a flow can use."""

import inspect
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

from ctxflow.data.durations import format_duration
from ctxflow.errors import InputError
from ctxflow.plugins.declared import Plugin
from ctxflow.plugins.producer import Producer
from ctxflow.plugins.registry import PluginError, Registry
from ctxflow.plugins.signature import Parameter
from ctxflow.plugins.tool import Tool


@dataclass(frozen=True)
class ArgumentInfo:
    name: str
    accepts: str
    required: bool
    default: str | None


@dataclass(frozen=True)
class PluginInfo:
    name: str
    origin: str
    """The package or file that provides it."""
    summary: str = ""
    arguments: tuple[ArgumentInfo, ...] = ()
    error: str | None = None
    """The reason why it cannot be used, or None if it can."""
    kind: str = "producer"
    needs: str | None = None
    """The approval that a tool needs."""


def list_plugins(files: Iterable[str | os.PathLike[str]] = ()) -> list[PluginInfo]:
    """List the installed producers and tools, and those in `files`. This imports all of them."""
    registry = Registry()
    for file in files:
        try:
            registry.add_file(Path(file).absolute())
        except PluginError as error:
            raise InputError(f"{error}\n  fix: {error.fix}") from None
    return [
        _describe(name, kind, registry)
        for kind in (Producer, Tool)
        for name in registry.names(kind)
    ]


def _describe(name: str, kind: type[Plugin], registry: Registry) -> PluginInfo:
    about = PluginInfo(name, registry.origin(name, kind), kind=kind.kind)
    try:
        plugin = registry.find(name, kind)
    except PluginError as error:
        return replace(about, error=f"{error}; {error.fix}")
    assert plugin is not None
    return replace(
        about,
        summary=" ".join((inspect.getdoc(plugin.function) or "").split("\n\n")[0].split()),
        arguments=tuple(map(_argument, plugin.signature.parameters.values())),
        needs=plugin.needs if isinstance(plugin, Tool) else None,
    )


def _argument(parameter: Parameter) -> ArgumentInfo:
    default = parameter.default
    if isinstance(default, timedelta):
        default = format_duration(default.total_seconds())
    elif isinstance(default, bool):
        default = str(default).lower()
    shown = None if default is None else str(default)
    return ArgumentInfo(parameter.name, parameter.wanted, parameter.required, shown)
