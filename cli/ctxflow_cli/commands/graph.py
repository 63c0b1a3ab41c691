"""`ctxflow graph`."""

from typing import Literal

import click

import ctxflow
from ctxflow_cli import streams


@click.command()
@click.argument("flow")
@click.option(
    "--format", type=click.Choice(["mermaid", "dot"]), default="mermaid", show_default=True
)
def graph(flow: str, format: Literal["mermaid", "dot"]) -> None:
    """Print a flow's graph. Optional edges are dashed."""
    streams.reserve_stdout()
    streams.write_result(ctxflow.load(flow).graph(format))
