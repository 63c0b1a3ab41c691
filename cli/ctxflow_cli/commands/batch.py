"""`ctxflow batch`."""

import tempfile
from pathlib import Path
from typing import Any

import click

import ctxflow
from ctxflow_cli import options, streams
from ctxflow_cli.exit_codes import FAILED


@click.command()
@click.argument("flow")
@click.argument("rows", type=click.Path(path_type=Path))
@click.option(
    *("-o", "--output"),
    required=True,
    type=click.Path(path_type=Path, dir_okay=False),
    help="A .jsonl, .csv or .tsv file. Rows that it has as done are not run again.",
)
@click.option("--sheet", help="The sheet of a workbook. [the first]")
@click.option(
    "-j", "--concurrency", type=click.IntRange(1, 1000), default=8, help="Rows at once. [8]"
)
@options.rate_options
@options.input_option
@options.model_option
@options.workspace_option
@options.user_option
@options.allow_option
@options.cache_option
@options.no_record_option
@options.verbose_option
def batch(flow: str, rows: Path, output: Path, **given: Any) -> int:
    """Run a flow on each row of JSON Lines, CSV or a workbook. Columns are its inputs."""
    from ctxflow_cli.arguments import read_inputs
    from ctxflow_cli.batches import work
    from ctxflow_cli.batches.ledger import Ledger
    from ctxflow_cli.display import Display

    streams.reserve_stdout()
    Display().take_log()
    _check_files(rows, output)
    loaded, ledger = options.load_flow(flow, given["workspace"]), Ledger(output.resolve())
    with tempfile.TemporaryDirectory(prefix="ctxflow-") as scratch:
        files = [name for name, each in loaded.inputs.items() if each.type == "file"]
        common = read_inputs(given["pairs"], files, Path(scratch))
        for name in common.keys() - loaded.inputs.keys():
            raise ctxflow.InputError(
                f"unknown input `{name}`; the flow has {', '.join(loaded.inputs)}"
            )
        runs = options.new_batch(loaded, given)
        columns = work.take_rows(loaded, _rereadable(rows, scratch), given["sheet"], common, ledger)
        with ledger.opened(work.format_for(output, columns, loaded)):
            _run(runs, ledger, given["concurrency"])
    return 0 if ledger.count("done") == ledger.count() else FAILED


def _run(runs: "ctxflow.Batch", ledger: Any, concurrency: int) -> None:
    from ctxflow_cli.batches import work
    from ctxflow_cli.batches.progress import Progress
    from ctxflow_cli.loops import run_until_done

    def report(record: dict[str, Any]) -> None:
        ledger.write(record)
        progress.add(record)

    def perform(job: Any) -> Any:
        return work.run_here(runs, job.inputs, job.run_id)

    with Progress(ledger.count(), ledger.count("done")) as progress:
        run_until_done(work.work_through(ledger.missing(), perform, report, concurrency))


def _check_files(rows: Path, output: Path) -> None:
    if output.suffix.lower() not in (".jsonl", ".ndjson", ".csv", ".tsv"):
        raise ctxflow.InputError(f"cannot write {output}; end its name in .jsonl, .csv or .tsv")
    if output.exists() and rows.exists() and output.samefile(rows):
        raise ctxflow.InputError("the output would replace the rows; name another file")


def _rereadable(rows: Path, scratch: str) -> Path:
    """A pipe, or `-` for standard input, is copied first."""
    import shutil
    import sys

    if str(rows) != "-" and (rows.is_file() or rows.is_dir() or not rows.exists()):
        return rows
    copy = Path(scratch, "rows")
    with sys.stdin.buffer if str(rows) == "-" else rows.open("rb") as source, copy.open("wb") as to:
        shutil.copyfileobj(source, to)
    return copy
