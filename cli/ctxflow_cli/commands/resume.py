"""`ctxflow resume` and `ctxflow replay`."""

import json
import sys
from pathlib import Path
from typing import Any

import click

import ctxflow
from ctxflow_cli import options, streams
from ctxflow_cli.option_values import read_inputs
from ctxflow_cli.run_executor import OneRun

_workspace_option = click.option("--workspace", metavar="FOLDER", help="[that of the run]")
_flow_option = click.option("--flow", "file", metavar="FILE", help="The flow, if it has moved.")


@click.command()
@click.argument("run_id", metavar="ID")
@options.input_option
@options.model_option
@options.allow_option
@click.option(
    "--cut-off",
    type=click.Choice(["repeat", "skip"]),
    help="What to do with a tool that was cut off midway.",
)
@_flow_option
@_workspace_option
@options.cache_option
@options.verbose_option
@options.whole_run_option
def resume(run_id: str, as_json: bool, allow: tuple[str, ...], **given: Any) -> int:
    """Go on with a run that failed or was stopped, and repeat no finished call."""

    def arrange(scratch: Path) -> tuple["ctxflow.Flow", dict[str, Any]]:
        latest = ctxflow.Runs().list(limit=100) if run_id == "last" else []
        real = next((each["run_id"] for each in latest if not each["replay_of"]), run_id)
        record = ctxflow.Runs().show(real, tokens=False)
        flow = _flow_of(record, given["file"], given["workspace"], scratch)
        files = [name for name, each in flow.inputs.items() if each.type == "file"]
        return flow, {
            "inputs": read_inputs(given["pairs"], files, scratch),
            "resume": record["run_id"],
            "model": given["models"],
            "cache": given["cache"],
            "cut_off": given["cut_off"] or _ask_about(record["cut_off"]),
        }

    return OneRun(as_json=as_json, allow=allow, prepares=True).execute(arrange)


@click.command()
@click.argument("run_id", metavar="ID")
@options.model_option
@_flow_option
@_workspace_option
@options.verbose_option
@options.whole_run_option
def replay(run_id: str, as_json: bool, **given: Any) -> int:
    """Run again from the record alone. With --model, give another model the same context."""

    def arrange(scratch: Path) -> tuple["ctxflow.Flow", dict[str, Any]]:
        record = ctxflow.Runs().show(run_id, tokens=False)
        flow = _flow_of(record, given["file"], given["workspace"], scratch)
        return flow, {"replay": record["run_id"], "model": given["models"]}

    return OneRun(as_json=as_json, prepares=False).execute(arrange)


def _flow_of(
    record: dict[str, Any], file: str | None, workspace: str | None, scratch: Path
) -> "ctxflow.Flow":
    if not (file or Path(record["file"]).is_file()):
        raise ctxflow.InputError(f"the run's flow {record['file']} is gone; name it with --flow")
    is_gone = not (workspace or Path(record["workspace"]).is_dir())
    if is_gone and not record["confined"]:  # A service's own was empty, and has gone with it.
        raise ctxflow.InputError(
            f"the run's workspace {record['workspace']} is gone; give --workspace"
        )
    folder = str(scratch) if is_gone else workspace or record["workspace"]
    return options.load_flow(file or record["file"], folder, confined=record["confined"])


def _ask_about(calls: list[dict[str, Any]]) -> str | None:
    from ctxflow_cli.terminal.approval_prompt import can_ask

    if not (calls and can_ask()):
        return None
    streams.say("This was cut off midway, and may or may not have taken effect:")
    for call in calls:
        streams.say(f"  {call['tool']} {json.dumps(call['arguments'], ensure_ascii=False)[:600]}")
    streams.say("[r]epeat it, [s]kip it, or [q]uit: ", end="")
    word = sys.stdin.readline().strip().lower()
    return next((each for each in ("repeat", "skip") if word in (each, each[0])), None)
