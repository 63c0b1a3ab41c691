"""Prints the tables of `runs list` and `runs stats`."""

from collections.abc import Sequence

from ctxflow_cli.reports.console import STATUS_STYLES, console, plain, print_columns
from ctxflow_cli.reports.formatting import Record, cost, duration, name_of, pluralize

_FEW_RUNS = 20


def print_runs(runs: Sequence[Record]) -> None:
    rows = [
        [
            run["run_id"][:12],
            run["started_at"][:19].replace("T", " "),
            plain(run["status"], STATUS_STYLES[run["status"]]),
            run["flow"] + (" (replay)" if run["replay_of"] else ""),
            "/".join(filter(None, (run["user"], run["session"]))),
            duration(run["duration_ms"]),
            f"{run['spent']['input_tokens'] + run['spent']['output_tokens']:,}",
            cost(run["spent"]["cost_usd"]).removeprefix("cost "),
        ]
        for run in runs
    ]
    heading = ["id", "started", "status", "flow", "user", "time", "tokens", "cost"]
    print_columns([heading, *rows], right=(5, 6, 7))


def print_stats(stats: Record) -> None:
    out = console()
    few = ", which is few for a 95th percentile" if stats["runs"] < _FEW_RUNS else ""
    out.print(plain(f"From {pluralize(stats['runs'], 'run')}{few}."))
    if stats["optional"]:
        out.print()
        heading = [
            "optional slot",
            "reader",
            "wait",
            "in time",
            "failed",
            "wait for 95%",
            "it adds",
        ]
        print_columns([heading, *map(_optional_row, stats["optional"])], right=(2, 4))
    if stats["required"]:
        out.print()
        heading = ["required slot", "reader", "waited", "p95", "adds alone", "p95"]
        print_columns([heading, *map(_required_row, stats["required"])], right=(2, 3, 4, 5))
    if not (stats["optional"] or stats["required"]):
        out.print("No step of those runs read a slot.")


def _optional_row(found: Record) -> list[str]:
    timed = found["in_time"] + found["late"]
    share = f"{found['in_time'] / timed:.0%} of {timed:,}" if timed else "-"
    if found["at_least_ms"] is not None:
        advice = [f"over {duration(found['at_least_ms'])}", "unknown: runs ended first"]
    elif not timed:
        advice = ["-", "-"]
    elif found["in_time"] >= 0.95 * timed:
        advice = [f"{found['wait_for_95_ms']}ms is enough", "nothing"]
    else:
        mean, most = (duration(found["cost_ms"][key]) for key in ("mean", "most"))
        advice = [f"{found['wait_for_95_ms']}ms", f"{mean} on average, {most} at most"]
    names = [found["slot"], name_of(found["reader"])]
    return [*names, duration(found["wait_ms"]), share, f"{found['failed']:,}", *advice]


def _required_row(found: Record) -> list[str]:
    times = (found[key][part] for key in ("waited_ms", "added_ms") for part in ("median", "p95"))
    return [found["slot"], name_of(found["reader"]), *map(duration, times)]
