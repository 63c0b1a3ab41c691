"""`ctxflow resume` and `ctxflow replay`."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import ctxflow
from ctxflow_cli import options, streams
from ctxflow_cli.option_values import read_inputs
from ctxflow_cli.run_executor import RunExecutor

_workspace_option = click.option(
    "--workspace", metavar="FOLDER", help="The project folder. [that of the recorded run]"
)
_flow_option = click.option(
    "--flow", "file", metavar="FILE", help="The flow's file, if it has moved."
)


@click.command()
@click.argument("run_id", metavar="ID")
@click.option(
    "--answer",
    "answers",
    multiple=True,
    metavar="TEXT",
    help="The answer to the question that the run is waiting for.",
)
@click.option(
    "--question",
    "questions",
    multiple=True,
    metavar="ID|STEP",
    help="The question that each --answer is for. Needed for an approval, or among several.",
)
@options.input_option
@options.model_option
@options.allow_option
@click.option(
    "--cut-off",
    type=click.Choice(["repeat", "skip"]),
    help="What to do with a tool call that was interrupted.",
)
@_flow_option
@_workspace_option
@options.cache_option
@options.verbose_option
@options.whole_run_option
def resume(run_id: str, as_json: bool, allow: tuple[str, ...], **given: Any) -> int:
    """Continue a waiting, failed or stopped run, without repeating its finished calls."""

    def set_up(scratch: Path) -> tuple["ctxflow.Flow", dict[str, Any]]:
        latest = ctxflow.Runs().list(limit=100) if run_id == "last" else []
        resolved_id = next((each["run_id"] for each in latest if not each["replay_of"]), run_id)
        record = ctxflow.Runs().show(resolved_id, tokens=False)
        flow = _load_recorded_flow(record, given["file"], given["workspace"], scratch)
        files = [name for name, each in flow.inputs.items() if each.type == "file"]
        return flow, {
            "inputs": read_inputs(given["pairs"], files, scratch),
            "resume": record["run_id"],
            "answers": _answers(record, given["questions"], given["answers"]) or None,
            "model": given["models"],
            "cache": given["cache"],
            "cut_off": given["cut_off"] or _ask_about_cut_off(record["cut_off"]),
        }

    return RunExecutor(as_json=as_json, allow=allow, prepares=True).execute(set_up)


@click.command()
@click.argument("run_id", metavar="ID")
@options.model_option
@_flow_option
@_workspace_option
@options.verbose_option
@options.whole_run_option
def replay(run_id: str, as_json: bool, **given: Any) -> int:
    """Rerun a run from its record. With --model, give another model the same context."""

    def set_up(scratch: Path) -> tuple["ctxflow.Flow", dict[str, Any]]:
        record = ctxflow.Runs().show(run_id, tokens=False)
        flow = _load_recorded_flow(record, given["file"], given["workspace"], scratch)
        return flow, {"replay": record["run_id"], "model": given["models"]}

    return RunExecutor(as_json=as_json, prepares=False).execute(set_up)


def _answers(
    record: dict[str, Any], questions: Sequence[str], answers: Sequence[str]
) -> dict[str, str]:
    """Pair each answer with its question. A lone `ask` step need not be named."""
    if len(answers) == 1 and not questions:
        questions = [each["step"] for each in record["questions"]]
        if not questions:
            raise ctxflow.NotReadyError(
                f"the run is not waiting for an answer; it is {record['status']}"
            )
    if len(questions) != len(answers):
        listed = ", ".join(f"{each['id']} ({each['step']})" for each in record["questions"][:20])
        raise ctxflow.InputError(
            f"give one --question for each --answer; the open ones are: {listed or 'none'}"
        )
    decoded = (map(streams.decode_argument, each) for each in (questions, answers))
    return dict(zip(*decoded, strict=True))


def _load_recorded_flow(
    record: dict[str, Any], file: str | None, workspace: str | None, scratch: Path
) -> "ctxflow.Flow":
    if not (file or Path(record["file"]).is_file()):
        raise ctxflow.InputError(f"the run's flow {record['file']} is gone; name it with --flow")
    is_gone = not (workspace or Path(record["workspace"]).is_dir())
    # A service's default workspace is an empty temporary folder, so `scratch` can replace it.
    if is_gone and not record["confined"]:
        raise ctxflow.InputError(
            f"the run's workspace {record['workspace']} is gone; give --workspace"
        )
    folder = str(scratch) if is_gone else workspace or record["workspace"]
    return options.load_flow(file or record["file"], folder, confined=record["confined"])


def _ask_about_cut_off(calls: list[dict[str, Any]]) -> str | None:
    """Ask whether to repeat or skip interrupted tool calls. Return None if there is no answer."""
    from ctxflow_cli.terminal.line_input import can_ask

    if not (calls and can_ask()):
        return None
    streams.write_message("This was cut off midway, and may or may not have taken effect:")
    for call in calls:
        streams.write_message(
            f"  {call['tool']} {json.dumps(call['arguments'], ensure_ascii=False)[:600]}"
        )
    streams.write_message("[r]epeat it, [s]kip it, or [q]uit: ", end="")
    word = sys.stdin.readline().strip().lower()
    return next((each for each in ("repeat", "skip") if word in (each, each[0])), None)
