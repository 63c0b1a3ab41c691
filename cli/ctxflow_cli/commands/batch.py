"""`ctxflow batch`."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import ctxflow
from ctxflow_cli import options, streams
from ctxflow_cli.exit_codes import FAILED
from ctxflow_cli.extras import require

if TYPE_CHECKING:
    from ctxflow_cli.batches.row_tracker import Job, RowTracker


@click.command()
@click.argument("flow")
@click.argument("rows", type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(path_type=Path, dir_okay=False),
    help="The .jsonl, .csv or .tsv file for the results. Rows already done in it are skipped.",
)
@click.option("--encoding", help="The encoding of ROWS, such as gbk. [detected]")
@click.option("--sheet", help="The workbook sheet to read. [the first]")
@click.option(
    "-j",
    "--concurrency",
    type=click.IntRange(1, 1000),
    help="How many rows to run at once. [8; with Temporal, 200]",
)
@click.option("--temporal", metavar="ADDRESS", help="Send the rows to workers through Temporal.")
@options.queue_option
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
    """Run a flow on each row of JSON Lines, CSV or a workbook. The columns are its inputs."""
    from ctxflow_cli.batches import runner
    from ctxflow_cli.batches.row_tracker import RowTracker
    from ctxflow_cli.batches.rows import read_rows
    from ctxflow_cli.event_loop import run_until_done
    from ctxflow_cli.option_values import read_inputs
    from ctxflow_cli.terminal.display import Display

    streams.reserve_stdout()
    Display().capture_log()
    _check_files(rows, output)
    if given["temporal"]:
        require("temporal", "temporalio")
        if given["allow"] or given["workspace"]:
            raise ctxflow.InputError("with --temporal, give --allow and --workspace to the workers")
    loaded = options.load_flow(flow, given["workspace"])
    models = dict.fromkeys(loaded.models(given["models"]).values())
    if given["temporal"] and "default" not in given["models"]:
        models = {"the workers' models": None}
    tracker = RowTracker(output.resolve(), f"flow {loaded.hash[:8]} on {', '.join(models)}")
    with tempfile.TemporaryDirectory(prefix="ctxflow-") as scratch:
        files = [name for name, each in loaded.inputs.items() if each.type == "file"]
        common = read_inputs(given["pairs"], files, Path(scratch))
        if unknown := [name for name in common if name not in loaded.inputs]:
            raise ctxflow.InputError(
                f"unknown input `{unknown[0]}`; the flow has {', '.join(loaded.inputs)}"
            )
        runs = ctxflow.Batch(loaded, allow=given["allow"], **_settings(given))
        found = read_rows(
            _rereadable(rows, scratch), loaded.inputs, given["sheet"], given["encoding"]
        )
        columns = runner.load_rows(loaded, rows, found, common, tracker)
        with tracker.open_output(runner.format_for(output, columns, loaded)):
            run_until_done(_run(loaded, runs, tracker, given))
    return 0 if tracker.count("done") == tracker.count() else FAILED


def _settings(given: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments for `Batch`, whether it is made here or in a worker."""
    return {
        "model": given["models"],
        "user": given["user"],
        "cache": given["cache"],
        "record": not given["no_record"],
        "requests_per_minute": given["rpm"],
        "tokens_per_minute": given["tpm"],
    }


async def _run(
    flow: "ctxflow.Flow", runs: "ctxflow.Batch", tracker: "RowTracker", given: dict[str, Any]
) -> None:
    from ctxflow_cli.batches import runner
    from ctxflow_cli.batches.progress import Progress

    def report(record: dict[str, Any]) -> None:
        tracker.write(record)
        progress.add(record)

    async def run_in_process(job: "Job") -> dict[str, Any]:
        return await runner.run_row(runs, job.inputs, job.run_id)

    run_job: runner.JobRunner = run_in_process
    if given["temporal"]:
        from ctxflow_cli.temporal.client import RowSubmitter

        submitter = RowSubmitter(flow, given["queue"], tracker.batch_id, _settings(given))
        await submitter.connect(given["temporal"])
        run_job = submitter.run_job
    concurrency = given["concurrency"] or (200 if given["temporal"] else 8)
    with Progress(tracker.count(), tracker.count("done")) as progress:
        await runner.run_jobs(tracker.pending_jobs(), run_job, report, concurrency)


def _check_files(rows: Path, output: Path) -> None:
    if output.suffix.lower() not in (".jsonl", ".ndjson", ".csv", ".tsv"):
        raise ctxflow.InputError(f"cannot write {output}; end its name in .jsonl, .csv or .tsv")
    if output.exists() and rows.exists() and output.samefile(rows):
        raise ctxflow.InputError("the output would replace the rows; name another file")


def _rereadable(rows: Path, scratch: str) -> Path:
    """Return a path that can be read twice. A pipe, or `-` for standard input, is copied."""
    import shutil
    import sys

    if str(rows) != "-" and (rows.is_file() or rows.is_dir() or not rows.exists()):
        return rows
    copy = Path(scratch, "rows")
    with sys.stdin.buffer if str(rows) == "-" else rows.open("rb") as source, copy.open("wb") as to:
        shutil.copyfileobj(source, to)
    return copy
