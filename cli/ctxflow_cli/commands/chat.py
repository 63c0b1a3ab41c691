"""`ctxflow chat`."""

import tempfile
from pathlib import Path
from typing import Any

import click

import ctxflow
from ctxflow_cli import streams
from ctxflow_cli.options import FlowOptions, flow_options


@click.command()
@flow_options(session_help="The conversation to continue. [a new one]")
def chat(**given: Any) -> int:
    """Chat with a flow that has a `conversation`. Type /help for the chat's commands."""
    from ctxflow_cli.terminal.chat_loop import Chat

    options = FlowOptions(**given)
    streams.reserve_stdout()
    flow = options.load()
    if flow.conversation_input is None:
        raise ctxflow.InputError(
            f"{options.flow} has no `conversation`; add `conversation: {{input: NAME}}`, "
            "naming the input that takes the user's message"
        )
    with tempfile.TemporaryDirectory(prefix="ctxflow-") as scratch:
        return Chat(flow, options, options.inputs(flow, Path(scratch))).run()
