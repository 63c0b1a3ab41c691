"""Loads a batch's rows, and runs those that are not done."""

import asyncio
import shutil
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import ctxflow
from ctxflow_cli.batches.formats import Csv, Format, JsonLines, Record
from ctxflow_cli.batches.numbers import with_numbers
from ctxflow_cli.batches.row_tracker import Job
from ctxflow_cli.batches.rows import Row
from ctxflow_cli.option_values import read_inputs
from ctxflow_cli.reports.questions import waiting_error

T = TypeVar("T")
JobRunner = Callable[[Job], Awaitable[Record]]
"""A function that runs one row, and returns a record with the keys of `empty_outcome`."""

_MAX_COLUMNS = 1000


def load_rows(
    flow: "ctxflow.Flow",
    path: Path,
    rows: Iterator[Row],
    common: dict[str, Any],
    add: Callable[[Row, dict[str, Any]], None],
) -> list[str]:
    """Pass each row and its inputs to `add`, check the columns, and return their names.

    `common` holds the inputs that apply to any row which lacks them.
    """
    columns: dict[str, None] = {}
    is_empty = True
    folder = (
        path.absolute().parent if path.is_file() and path.parts[:2] != ("/", "dev") else Path.cwd()
    )
    for row in with_numbers(rows, {name: each.type for name, each in flow.inputs.items()}):
        if len(columns) < _MAX_COLUMNS and (row.is_text or not row.problem):
            columns |= dict.fromkeys(row.values)
        add(row, common | _inputs(flow, row, folder))
        is_empty = False
    if is_empty:
        raise ctxflow.InputError(f"{path} has no rows; a table needs a header, and rows under it")
    required = (name for name, each in flow.inputs.items() if each.required)
    if columns and (missing := [n for n in required if n not in columns and n not in common]):
        raise ctxflow.InputError(
            f"{path} has no column `{missing[0]}`, only {', '.join([*columns][:20])}; rename one, "
            f"or give all rows the same with -i {missing[0]}=VALUE"
        )
    return list(columns)


def common_inputs(
    flows: Iterable["ctxflow.Flow"], pairs: Iterable[str], scratch: Path
) -> dict[str, Any]:
    """Read the values of `-i`, which apply to any row that lacks them."""
    known = {name: each for flow in flows for name, each in flow.inputs.items()}
    common = read_inputs(pairs, [name for name in known if known[name].type == "file"], scratch)
    if unknown := [name for name in common if name not in known]:
        raise ctxflow.InputError(f"unknown input `{unknown[0]}`; the flow has {', '.join(known)}")
    return common


def rereadable(rows: Path, scratch: Path) -> Path:
    """Return a path that can be read twice. A pipe, or `-` for standard input, is copied."""
    if str(rows) != "-" and (rows.is_file() or rows.is_dir() or not rows.exists()):
        return rows
    copy = scratch / "rows"
    with sys.stdin.buffer if str(rows) == "-" else rows.open("rb") as source, copy.open("wb") as to:
        shutil.copyfileobj(source, to)
    return copy


def _inputs(flow: "ctxflow.Flow", row: Row, folder: Path) -> dict[str, Any]:
    found = {}
    for name, value in row.values.items():
        if name in flow.inputs and value is not None and (not row.is_text or value.strip()):
            is_path = flow.inputs[name].type == "file" and isinstance(value, str)
            found[name] = str(folder / Path(value.strip()).expanduser()) if is_path else value
    return found | row.numbers


def format_for(path: Path, columns: list[str], flow: "ctxflow.Flow") -> Format:
    separator = {".csv": ",", ".tsv": "\t"}.get(path.suffix.lower())
    return Csv(columns, flow.outputs, separator) if separator else JsonLines()


async def run_row(batch: "ctxflow.Batch", inputs: dict[str, Any], run_id: str) -> Record:
    """Run one row in this process, and return its output, error and usage."""
    replies = []

    def on_event(event: "ctxflow.events.Event") -> None:
        calls = (ctxflow.events.ModelReplied, ctxflow.events.BackgroundCallEnded)
        if isinstance(event, calls) and event.reply:
            replies.append(event.reply)

    try:
        result = await batch.arun(inputs, run_id=run_id, on_event=on_event)
    except (ctxflow.InputError, ctxflow.FlowError) as error:
        return refusal(error)
    costs = [reply.cost_usd for reply in replies]
    usage = {
        "input_tokens": sum(reply.input_tokens for reply in replies),
        "output_tokens": sum(reply.output_tokens for reply in replies),
        "cost_usd": None if None in costs else round(sum(filter(None, costs), 0.0), 10),
    }
    problem = result.error
    if result.questions:
        how = f"answer with `ctxflow resume {run_id[:12]}`, and run the batch again"
        problem = waiting_error(result.to_dict(), how)
    return empty_outcome(problem) | {"output": result.output, "usage": usage, "run_id": run_id}


def refusal(error: Exception) -> Record:
    """Return the outcome of a row whose run could not start."""
    return empty_outcome(str(error).split(" (on the command line")[0].split("\nnothing was")[0])


def empty_outcome(error: str | None) -> Record:
    """Return the outcome of a row that has no output and used no tokens."""
    usage = {"input_tokens": 0, "output_tokens": 0, "cost_usd": 0.0}
    return {"output": None, "error": error, "usage": usage, "run_id": None}


def _result_record(job: Job, outcome: Record) -> Record:
    status = "failed" if outcome["error"] else "done"
    return {"row": job.number, "status": status, "inputs": job.values, **outcome, "key": job.key}


async def run_jobs(
    jobs: Iterator[Job], run_job: JobRunner, report: Callable[[Record], None], concurrency: int
) -> None:
    """Run the jobs, `concurrency` at a time, and report each result as it arrives."""

    async def run(job: Job) -> None:
        report(_result_record(job, await outcome_of(job, run_job)))

    await for_each(jobs, run, concurrency)


async def outcome_of(job: Job, run_job: JobRunner) -> Record:
    """Run a job, unless its row could not be read."""
    return empty_outcome(job.problem) if job.problem else await run_job(job)


async def for_each(
    items: Iterator[T], handle: Callable[[T], Awaitable[None]], concurrency: int
) -> None:
    """Handle the items, `concurrency` at a time. An error cancels the rest."""

    async def work() -> None:
        for item in items:
            await handle(item)
            await asyncio.sleep(0)

    workers = [asyncio.create_task(work()) for _ in range(concurrency)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.wait(workers)
