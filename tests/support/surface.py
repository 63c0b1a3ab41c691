"""Lists what programs and flows can rely on, one fact a line. Run it to print the list."""

import dataclasses
import inspect
import json
import re
import typing
from importlib.metadata import entry_points
from pathlib import Path
from unittest.mock import Mock

import click

import ctxflow
from ctxflow_cli.main import cli
from ctxflow_cli.service.app import make_app

# docs/reference/python.md names the classes that programs construct. The others are only read.
CONSTRUCTED = {
    *("Batch", "Part", "ProducerError", "RunContext", "Runs", "TemplateLibrary", "Text"),
    *("ToolError", "UserContext", "Verbatim"),
}
SCHEMAS = Path(ctxflow.__file__).parents[2] / "schemas"


def surface():
    return sorted({*python_names(), *event_fields(), *plugins(), *flags(), *routes(), *file_keys()})


def python_names():
    for module in (ctxflow, ctxflow.testing):
        for name in module.__all__:
            path, value = f"python {module.__name__}.{name}", getattr(module, name)
            yield from members(path, value) if inspect.isclass(value) else arguments(path, value)


def members(path, kind):
    yield path
    if kind.__name__ in CONSTRUCTED:
        yield from arguments(path, kind.__new__ if kind is ctxflow.Text else kind.__init__)
    own = [base for base in kind.__mro__ if base.__module__.startswith("ctxflow")]
    yield from (f"{path} is a {base.__name__}" for base in own[1:] if base.__name__[0] != "_")
    for base in own:
        assigned = re.findall(r"^ +self\.(\w+)(?: =|:)", inspect.getsource(base), re.MULTILINE)
        for name in (*vars(base), *inspect.get_annotations(base), *assigned):
            if not name.startswith("_"):
                value = getattr(kind, name, None)
                is_method = inspect.isroutine(value)
                yield from arguments(f"{path}.{name}", value) if is_method else [f"{path}.{name}"]


def arguments(path, function):
    yield f"{path}(){' is async' * inspect.iscoroutinefunction(function)}"
    parameters = inspect.signature(function).parameters.values()
    for position, each in enumerate(
        each for each in parameters if each.name not in ("self", "cls")
    ):
        if typing.get_origin(each.annotation) is typing.Unpack:
            (options,) = typing.get_args(each.annotation)
            yield from (f"{path}({name}=)" for name in options.__annotations__)
        elif not each.name.startswith("_"):
            if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
                yield f"{path}({each.name}) at {position}"
            if each.kind != each.POSITIONAL_ONLY:
                yield f"{path}({each.name}=)"
            if each.default is not each.empty:
                yield f"{path}({each.name}) defaults to {each.default!r}"


def event_fields():
    def fields(path, kind):
        for field in dataclasses.fields(kind):
            yield f"{path}.{field.name}"
            for inner in (field.type, *typing.get_args(field.type)):
                if dataclasses.is_dataclass(inner) and inner is not ctxflow.Result:
                    yield from fields(f"{path}.{field.name}", inner)

    for name, kind in vars(ctxflow.events).items():
        if inspect.isclass(kind) and issubclass(kind, ctxflow.events.Event):
            yield from fields(f"event {name}", kind)


def plugins():
    for entry in entry_points(group="ctxflow.plugins"):
        yield f"plugin {entry.name} is {entry.value}"
    for plugin in ctxflow.list_plugins():
        for each in plugin.arguments:
            yield f"plugin {plugin.name}({each.name}) is {each.accepts}, by default {each.default}"


def flags(command=cli, path="command ctxflow"):
    yield path
    positional = [each for each in command.params if isinstance(each, click.Argument)]
    yield from (f"{path} takes argument {position}" for position in range(len(positional)))
    for option in (each for each in command.params if each not in positional):
        yield from (f"{path} {flag}" for flag in (*option.opts, *option.secondary_opts))
    for name, inner in getattr(command, "commands", {}).items():
        yield from flags(inner, f"{path} {name}")


def routes():
    described = make_app(Mock(), Mock(origins=(), tokens=None)).openapi()
    for path, methods in described["paths"].items():
        for method, operation in methods.items():
            yield (route := f"route {method.upper()} {path}")
            for each in operation.get("parameters", ()):
                yield f"{route} {each['in']} {each['name']}"
            for body in operation.get("requestBody", {}).get("content", {}).values():
                name = body["schema"].get("$ref", "").rpartition("/")[2]
                keys = described["components"]["schemas"].get(name, {}).get("properties", ())
                yield from (f"{route} body {key}" for key in keys)


def file_keys():
    """Follow references, so that a key is named by its place in the user's file."""

    def keys(path, schema, seen):
        if not isinstance(schema, dict):
            return
        if (reference := schema.get("$ref")) and seen.count(reference) < 1:
            file, _, pointer = reference.partition("#")
            target = json.loads((SCHEMAS / (file or seen[0])).read_bytes())
            for part in filter(None, pointer.split("/")):
                target = target[part]
            yield from keys(path, target, [file or seen[0], *seen[1:], reference])
        yield from (f"{path} may be {choice}" for choice in schema.get("enum", ()))
        for name, inner in schema.get("properties", {}).items():
            yield f"{path}.{name}"
            yield from keys(f"{path}.{name}", inner, seen)
        for key in ("additionalProperties", "items"):
            yield from keys(f"{path}.*", schema.get(key), seen)
        branches = (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ()))
        for inner in (*branches, schema.get("then"), schema.get("else")):
            yield from keys(path, inner, seen)

    for file in SCHEMAS.glob("*.schema.json"):
        kind = file.name.partition(".")[0]
        yield from keys(f"key {kind}", json.loads(file.read_bytes()), [file.name])


if __name__ == "__main__":
    print(*surface(), sep="\n")
