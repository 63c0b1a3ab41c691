"""`ctxflow plugins`."""

from dataclasses import asdict

import click

import ctxflow
from ctxflow_cli import streams


@click.command()
@click.argument("files", nargs=-1, metavar="[PLUGIN.py]...")
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
def plugins(files: tuple[str, ...], as_json: bool) -> None:
    """List the producers and their arguments: those installed, and those in the given files."""
    streams.reserve_stdout()
    producers = ctxflow.list_producers(files)
    if as_json:
        streams.write_json([asdict(producer) for producer in producers])
    else:
        streams.write_result("\n\n".join(map(_described, producers)))


def _described(producer: "ctxflow.ProducerInfo") -> str:
    lines = [f"{producer.name}  ({producer.origin})"]
    if about := (f"error: {producer.error}" if producer.error else producer.summary):
        lines.append(f"  {about}")
    width = max((len(argument.name) for argument in producer.arguments), default=0)
    for argument in producer.arguments:
        usual = "optional" if argument.default is None else f"default {argument.default}"
        need = "required" if argument.required else usual
        lines.append(f"    {argument.name:<{width}}  {argument.accepts}; {need}")
    return "\n".join(lines)
