"""`ctxflow graph`."""

from typing import Literal

import click

import ctxflow
from ctxflow_cli import streams
from ctxflow_cli.options import workspace_option


@click.command()
@click.argument("flow")
@click.option(
    "--format", type=click.Choice(["mermaid", "dot"]), default="mermaid", show_default=True
)
@workspace_option
def graph(flow: str, format: Literal["mermaid", "dot"], workspace: str | None) -> None:
    """Print a flow's graph. Optional edges are dashed."""
    streams.reserve_stdout()
    streams.write_result(ctxflow.load(flow, workspace=workspace).graph(format))
