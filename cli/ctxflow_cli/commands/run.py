"""`ctxflow run`."""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import ctxflow
from ctxflow_cli import streams
from ctxflow_cli.arguments import read_inputs, read_models
from ctxflow_cli.exit_codes import FAILED

if TYPE_CHECKING:
    from ctxflow.events import Event
    from ctxflow_cli.display import Display


@dataclass(frozen=True)
class _Options:
    flow: str
    pairs: tuple[str, ...]
    inputs_file: str | None
    models: tuple[str, ...]
    user: str | None
    session: str | None
    as_json: bool
    dry_run: bool


@click.command()
@click.argument("flow")
@click.option(
    "-i",
    "--input",
    "pairs",
    multiple=True,
    metavar="NAME=VALUE",
    help="An input. NAME=@FILE reads it from a file, @- from standard input; @@ is a literal @.",
)
@click.option("--inputs", "inputs_file", metavar="FILE", help="Inputs from a JSON or YAML file.")
@click.option(
    "--model",
    "models",
    multiple=True,
    metavar="[ALIAS=]NAME",
    help="The default model, or the model for one of the flow's aliases.",
)
@click.option("--user", help="Whose run this is; cached values are kept apart by user. [local]")
@click.option("--session", help="The session that this run belongs to.")
@click.option("--json", "as_json", is_flag=True, help="Print the whole run as JSON.")
@click.option(
    "--dry-run", is_flag=True, help="Fill the slots and print the messages; call no model."
)
def run(**given: Any) -> int:
    """Validate a flow, then run it."""
    command = _Command(_Options(**given))
    streams.reserve_stdout()
    return command.execute()


class _Command:
    def __init__(self, options: _Options) -> None:
        self._options = options
        self._result: ctxflow.Result | None = None

    def execute(self) -> int:
        with tempfile.TemporaryDirectory(prefix="ctxflow-") as scratch:
            try:
                display, result = self._run(Path(scratch))
            except (ctxflow.CtxflowError, KeyboardInterrupt) as error:
                if self._options.as_json:
                    streams.write_json(
                        self._result.to_dict() if self._result else _unstarted(error)
                    )
                raise
            self._show(display, result)
            ctxflow.finish_background()
        return 0 if result.status == "done" else FAILED

    def _run(self, scratch: Path) -> tuple["Display", "ctxflow.Result"]:
        options = self._options
        flow = ctxflow.load(options.flow)
        for warning in flow.warnings:
            streams.say(str(warning))
        inputs = flow.read_inputs(options.inputs_file) if options.inputs_file else {}
        inputs |= read_inputs(flow, options.pairs, scratch)
        display = self._display()

        def on_event(event: "Event") -> None:
            if isinstance(event, ctxflow.events.RunFinished):
                self._result = event.result
            display.on_event(event)

        try:
            return display, flow.run(
                inputs,
                model=read_models(options.models),
                user=options.user and streams.repaired(options.user),
                session=options.session and streams.repaired(options.session),
                dry_run=options.dry_run,
                on_event=on_event,
            )
        finally:
            display.stop()

    def _display(self) -> "Display":
        import logging

        from ctxflow_cli.display import Display

        display = Display()
        if sys.stderr.isatty() and not self._options.dry_run:
            from ctxflow_cli.live import LiveDisplay

            to_terminal = streams.result_stream().isatty() and not self._options.as_json
            display = LiveDisplay(stream_answer=to_terminal)
        logger = logging.getLogger("ctxflow")
        logger.handlers, logger.propagate = [display], False
        return display

    def _show(self, display: "Display", result: "ctxflow.Result") -> None:
        from ctxflow_cli.display import dry_run_text

        report = result.to_dict()
        if self._options.as_json:
            streams.write_json(report)
        elif self._options.dry_run:
            streams.write_result(dry_run_text(report))
        elif result.status == "done":
            display.show_output(result.output)
        display.show_usage(report)


def _unstarted(error: BaseException) -> dict[str, Any]:
    """What `--json` prints when there was no run to report on."""
    report = ctxflow.Result("", "failed", None, str(error) or "interrupted", ()).to_dict()
    return report | {"run_id": None}
