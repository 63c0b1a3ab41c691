"""`ctxflow plugins`."""

from dataclasses import asdict

import click

import ctxflow
from ctxflow_cli import streams


@click.command()
@click.argument("files", nargs=-1, metavar="[PLUGIN.py]...")
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
def plugins(files: tuple[str, ...], as_json: bool) -> None:
    """List producers and tools, with their arguments: those installed, and those in the files."""
    streams.reserve_stdout()
    producers = ctxflow.list_plugins(files)
    if as_json:
        streams.write_json([asdict(producer) for producer in producers])
    else:
        streams.write_result("\n\n".join(map(_described, producers)))


def _described(producer: "ctxflow.PluginInfo") -> str:
    needs = f", needs approval to {producer.needs}" if producer.needs else ""
    kind = f"a tool{needs}; " if producer.kind == "tool" else ""
    lines = [f"{producer.name}  ({kind}{producer.origin})"]
    if about := (f"error: {producer.error}" if producer.error else producer.summary):
        lines.append(f"  {about}")
    width = max((len(argument.name) for argument in producer.arguments), default=0)
    for argument in producer.arguments:
        usual = "optional" if argument.default is None else f"default {argument.default}"
        need = "required" if argument.required else usual
        lines.append(f"    {argument.name:<{width}}  {argument.accepts}; {need}")
    return "\n".join(lines)
