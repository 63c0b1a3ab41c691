"""`ctxflow runs`."""

from pathlib import Path

import click

import ctxflow
from ctxflow_cli import streams
from ctxflow_cli.options import json_option, name_option

_user_option = name_option("--user", "Only this user's runs.")


@click.group()
def runs() -> None:
    """Inspect recorded runs. An ID may be a prefix of a run's id, or `last`."""


@runs.command("list")
@click.argument("flow", required=False)
@_user_option
@name_option("--session", "Only this session's runs.")
@click.option("--waiting", is_flag=True, help="Only the runs that wait for an answer.")
@click.option("-n", "--limit", type=click.IntRange(1), default=20, help="The number of runs. [20]")
@json_option
def list_(
    flow: str | None,
    user: str | None,
    session: str | None,
    waiting: bool,
    limit: int,
    as_json: bool,
) -> None:
    """List the latest runs. FLOW, a file or a name, limits the list to one flow."""
    found = ctxflow.Runs(user).list(flow, session=session, limit=limit, waiting=waiting)
    if as_json:
        streams.write_json(found)
    elif found:
        from ctxflow_cli.reports.run_tables import print_runs

        print_runs(found)
        if len(found) == limit:
            streams.write_message(f"these are the latest {limit:,}; -n shows more")
    else:
        streams.write_message("no recorded run matches")


@runs.command()
@click.argument("run_id", metavar="ID")
@click.option("--html", "page", metavar="FILE", help="Write a self-contained HTML page instead.")
@click.option("--messages", is_flag=True, help="Print every call's messages and reply too.")
@click.option("--attempt", type=int, help="The attempt of a resumed run to show. [the last]")
@json_option
def show(run_id: str, page: str | None, messages: bool, attempt: int | None, as_json: bool) -> None:
    """Draw a run's waterfall, with its critical path and what each step waited for."""
    record = ctxflow.Runs().show(run_id, attempt=attempt, tokens=bool(page or as_json or messages))
    if page:
        from ctxflow_cli.reports.html_files import write_html
        from ctxflow_cli.reports.page import render_page

        write_html(Path(page), render_page(record))
        streams.write_message(f"wrote {page}")
    if as_json:
        streams.write_json(record)
    elif not page:
        from ctxflow_cli.reports.waterfall import print_run
        from ctxflow_cli.terminal.display import Display

        print_run(record, with_messages=messages)
        Display().show_questions(record)


@runs.command()
@click.argument("flow")
@_user_option
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(1),
    default=500,
    help="The number of recent runs to use. [500]",
)
@json_option
def stats(flow: str, user: str | None, limit: int, as_json: bool) -> None:
    """Show how long steps waited for slots, what each slot cost, and how much was cached."""
    found = ctxflow.Runs(user).stats(flow, limit=limit)
    if not found["runs"]:
        raise ctxflow.InputError(f"no run of `{flow}` is on record; see `ctxflow runs list`")
    if as_json:
        streams.write_json(found)
    else:
        from ctxflow_cli.reports.run_tables import print_stats

        print_stats(found)


@runs.command()
@click.argument("run_id", metavar="ID")
@name_option("--name", "The case's name.")
def save(run_id: str, name: str | None) -> None:
    """Save a run as a test case of its flow, for `ctxflow test`."""
    streams.reserve_stdout()
    streams.write_result(str(ctxflow.testing.save_case(run_id, name)))


@runs.command()
@click.argument("run_id", metavar="ID")
def cancel(run_id: str) -> None:
    """End a run that waits for an answer."""
    ctxflow.Runs().cancel(run_id)


@runs.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--older-than", metavar="AGE", help="Also delete runs older than this, such as 7d.")
@click.option("--all", "everything", is_flag=True, help="Delete every run that has ended.")
@click.option("--flow", help="With --older-than or --all, only this flow's runs.")
@_user_option
def prune(
    ids: tuple[str, ...],
    older_than: str | None,
    everything: bool,
    flow: str | None,
    user: str | None,
) -> None:
    """Delete the records that have expired, and those of the given runs."""
    from ctxflow_cli.reports.formatting import pluralize

    if (flow or user) and not (everything or older_than or ids):
        raise ctxflow.InputError(
            "--flow and --user only filter the runs; add --all or --older-than"
        )
    count = ctxflow.Runs(user).prune(
        ids, older_than=older_than or (0 if everything else None), flow=flow
    )
    streams.write_result(f"deleted {pluralize(count, 'record')}")
    if not (count or ids or older_than or everything):
        streams.write_message("no record had expired; give run ids, or add --older-than or --all")
