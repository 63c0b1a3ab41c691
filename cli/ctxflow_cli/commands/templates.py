"""`ctxflow templates`."""

import json
from typing import Any

import click

import ctxflow
from ctxflow_cli import streams
from ctxflow_cli.option_values import read_inputs
from ctxflow_cli.options import json_option, name_option, workspace_option


@click.group()
def templates() -> None:
    """Inspect the prompt templates, both built-in and the project's own."""
    from ctxflow_cli.terminal.display import Display

    streams.reserve_stdout()
    Display().capture_log()


@templates.command("list")
@workspace_option
@json_option
def list_(workspace: str | None, as_json: bool) -> None:
    """List the templates, and where each comes from."""
    found = ctxflow.TemplateLibrary(workspace).list()
    if as_json:
        streams.write_json(found)
        return
    width = max((len(each["id"]) for each in found), default=0)
    for each in found:
        streams.write_result(f"{each['id']:<{width}}  {each['name']}  ({_origin(each)})")


@templates.command()
@click.argument("id")
@workspace_option
@json_option
def show(id: str, workspace: str | None, as_json: bool) -> None:
    """Print a template's variables and content."""
    found = ctxflow.TemplateLibrary(workspace).show(streams.decode_argument(id))
    if as_json:
        streams.write_json(found)
        return
    lines = [f"{found['id']}: {found['name']} ({_origin(found)})", found["description"].strip()]
    lines += (_variable(name, each) for name, each in found["variables"].items())
    streams.write_result("\n".join([*filter(None, lines), "--- content ---", found["content"]]))


@templates.command()
@click.argument("id")
@click.option(
    "-i",
    "--input",
    "pairs",
    multiple=True,
    metavar="NAME=VALUE",
    help="A variable's value, in the same form as `run -i`.",
)
@workspace_option
@name_option("--user", "The template's `user`. [local]")
@name_option("--session", "The template's `session`.")
def render(id: str, pairs: tuple[str, ...], workspace: str | None, **names: str | None) -> None:
    """Print a template as a model would get it."""
    library = ctxflow.TemplateLibrary(workspace)
    streams.write_result(library.render(streams.decode_argument(id), read_inputs(pairs), **names))


def _origin(found: dict[str, Any]) -> str:
    overrides = f"; overrides {', '.join(found['overrides'])}" if found["overrides"] else ""
    return f"version {found['version']}, {found['source']}{overrides}"


def _variable(name: str, variable: dict[str, Any]) -> str:
    default = json.dumps(variable["default"], ensure_ascii=False)
    if_optional = "optional" if variable["default"] is None else f"default {default}"
    requirement = "required" if variable["required"] else if_optional
    return f"  {name} ({variable['type']}, {requirement}) {variable['description']}".rstrip()
