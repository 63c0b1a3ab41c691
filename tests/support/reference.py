"""Writes docs/reference/commands.md from the commands themselves: `make docs`."""

from pathlib import Path

import click

from ctxflow_cli.main import cli

PAGE = Path(__file__).parents[2] / "docs/reference/commands.md"
_HEAD = """# Command reference

`make docs` writes this page from each command's `--help`. [Command line](cli.md) explains them.
"""


def sections(command, context):
    yield f"## {context.command_path}\n\n```\n{command.get_help(context)}\n```\n"
    for name, inner in getattr(command, "commands", {}).items():
        yield from sections(inner, click.Context(inner, context, name))


def reference():
    context = click.Context(cli, info_name="ctxflow", terminal_width=100, **cli.context_settings)
    return "\n".join([_HEAD, *sections(cli, context)])


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
