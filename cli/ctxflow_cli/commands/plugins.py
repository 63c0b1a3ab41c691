"""`ctxflow plugins`."""

from dataclasses import asdict

import click

import ctxflow
from ctxflow_cli import streams


@click.command()
@click.argument("files", nargs=-1, metavar="[PLUGIN.py]...")
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
def plugins(files: tuple[str, ...], as_json: bool) -> None:
    """List the installed producers and tools, and those in the given files, with arguments."""
    streams.reserve_stdout()
    found = ctxflow.list_plugins(files)
    if as_json:
        streams.write_json([asdict(plugin) for plugin in found])
    else:
        streams.write_result("\n\n".join(map(_describe, found)))


def _describe(plugin: "ctxflow.PluginInfo") -> str:
    needs = f", needs approval to {plugin.needs}" if plugin.needs else ""
    kind = f"a tool{needs}; " if plugin.kind == "tool" else ""
    lines = [f"{plugin.name}  ({kind}{plugin.origin})"]
    if summary := (f"error: {plugin.error}" if plugin.error else plugin.summary):
        lines.append(f"  {summary}")
    width = max((len(argument.name) for argument in plugin.arguments), default=0)
    for argument in plugin.arguments:
        if_optional = "optional" if argument.default is None else f"default {argument.default}"
        requirement = "required" if argument.required else if_optional
        lines.append(f"    {argument.name:<{width}}  {argument.accepts}; {requirement}")
    return "\n".join(lines)
