"""`ctxflow context`."""

import sys
import tempfile
from pathlib import Path
from typing import Any

import click

import ctxflow
from ctxflow_cli import streams
from ctxflow_cli.exit_codes import FAILED
from ctxflow_cli.options import json_option, load_flow, model_option, name_option, user_option

_session_option = name_option("--session", "Only this session.")


@click.group()
def context() -> None:
    """Look after what is stored for a user: turns, memories and notes."""
    from ctxflow_cli.terminal.display import Display

    streams.reserve_stdout()
    Display().take_log()


@context.command("import")
@click.argument("file")
@user_option
@name_option("--session", "The session of lines that name none. Other sessions are refused.")
@click.option(
    "--no-embed", is_flag=True, help="Index keywords only; leave embedding to later runs."
)
def import_(file: str, user: str | None, session: str | None, no_embed: bool) -> None:
    """Add turns from JSON Lines of {id, session, role, name?, content, at}. - is standard input."""
    from ctxflow_cli.reports.stored_context import Progress, counted

    stored = ctxflow.UserContext(user, session)
    with tempfile.TemporaryDirectory(prefix="ctxflow-") as scratch:
        path = Path(scratch, "stdin") if file == "-" else Path(file)
        if file == "-":
            path.write_bytes(sys.stdin.buffer.read() if sys.stdin else b"")
        counts = stored.import_(path, embed=not no_embed, on_progress=Progress())
    known = f"; {counts['known']:,} already there" if counts["known"] else ""
    streams.write_result(f"imported {counted(counts['added'], 'line')}{known}")


@context.command()
@user_option
@_session_option
@click.option(
    "--all", "everything", is_flag=True, help="Notes, inputs, tools' results and memories too."
)
def export(user: str | None, session: str | None, everything: bool) -> None:
    """Print the turns as JSON Lines that `import` reads."""
    stored = ctxflow.UserContext(user, session)
    for record in stored.export(everything=everything):
        streams.write_json(record, indent=None)
    if not everything:
        found = stored.show()
        if left_out := [kind for kind in ("notes", "inputs", "memories") if found[kind]]:
            streams.say(f"note: there are also {', '.join(left_out)}; --all exports those")


@context.command()
@user_option
@_session_option
@json_option
def show(user: str | None, session: str | None, as_json: bool) -> None:
    """List sessions, memories, notes and queued work; with --session, its turns too."""
    from ctxflow_cli.reports.stored_context import overview_text

    found = ctxflow.UserContext(user, session).show()
    if as_json:
        streams.write_json(found)
    else:
        streams.write_result(
            overview_text(found) or f"nothing is stored for {_whose(user, session)}"
        )


@context.command()
@click.argument("query")
@user_option
@_session_option
@click.option("-k", "--k", type=click.IntRange(1), default=10, help="How many hits. [10]")
@name_option("--agent", "Only what this agent may see.")
@name_option("--client", "With --agent: as it sees it on this device.")
@click.option("--keywords", is_flag=True, help="Use no embeddings.")
@click.option("--rerank", is_flag=True, help="Have a cross-encoder look at the best hits.")
@json_option
def search(
    query: str, user: str | None, session: str | None, as_json: bool, keywords: bool, **options: Any
) -> None:
    """Find turns and memories, as the `recall` producer does."""
    from ctxflow_cli.reports.stored_context import hit_text

    hits = ctxflow.UserContext(user, session).search(
        streams.repaired(query), embeddings=not keywords, **options
    )
    if as_json:
        streams.write_json(hits)
    elif hits:
        streams.write_result("\n".join(map(hit_text, hits)))
    else:
        streams.say(f"nothing was found for {_whose(user, session)}")


@context.command()
@user_option
@_session_option
@click.option("--flow", help="Also have this flow's models make its memories and summaries again.")
@model_option
def rebuild(user: str | None, session: str | None, flow: str | None, models: dict[str, str]) -> int:
    """Index the turns afresh and drop their summaries, which are made again when needed."""
    from ctxflow_cli.reports.stored_context import Progress, counted

    if models and not flow:
        raise ctxflow.InputError("--model is for a flow's models; add --flow")
    stored, loaded = ctxflow.UserContext(user, session), load_flow(flow) if flow else None
    counts = stored.rebuild(loaded, model=models, on_progress=Progress())
    streams.write_result(f"rebuilt the context of {counted(counts['turns'], 'message')}")
    if counts["memories"] and not flow:
        streams.say("note: memories were kept; --flow extracts them again")
    left = [job for job in stored.show()["jobs"] if loaded and job["flow"] == loaded.name]
    if left:
        streams.say_error(
            f"{counted(len(left), 'job')} left undone; the flow's next turn takes them up"
        )
    return FAILED if left else 0


@context.command()
@user_option
@_session_option
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
def delete(user: str | None, session: str | None, yes: bool) -> int:
    """Remove a user's context, or one session's, and all that was derived from it."""
    from ctxflow_cli.reports.stored_context import counted

    stored, whose = ctxflow.UserContext(user, session), _whose(user, session)
    found = stored.show()
    runs = f" and the records of {counted(found['runs'], 'run')}" if found["runs"] else ""
    if not yes:
        turns = counted(sum(each["turns"] for each in found["sessions"]), "message") + runs
        streams.say(f"Delete all that is stored for {whose} ({turns})? [y/N] ", end="")
        answer = sys.stdin.buffer.readline() if sys.stdin else b""
        if not answer:
            streams.say("")
            raise ctxflow.InputError("nobody answered, so nothing was deleted; add --yes")
        if answer.strip().lower() not in (b"y", b"yes"):
            streams.say("nothing was deleted")
            return FAILED
    messages = counted(stored.delete(), "message")
    streams.write_result(f"deleted the context of {whose}: {messages}{runs}")
    return 0


def _whose(user: str | None, session: str | None) -> str:
    return (f"session `{session}` of " if session else "") + f"user `{user or 'local'}`"
