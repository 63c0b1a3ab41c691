"""`ctxflow run`."""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import ctxflow
from ctxflow_cli import streams
from ctxflow_cli.exit_codes import FAILED
from ctxflow_cli.options import FlowOptions, flow_options

if TYPE_CHECKING:
    from ctxflow.events import Event
    from ctxflow_cli.display import Display


@dataclass(frozen=True)
class _Options(FlowOptions):
    as_json: bool
    dry_run: bool
    no_prepare: bool


@click.command()
@flow_options(session_help="The conversation to continue. Without one, no turn is saved.")
@click.option("--json", "as_json", is_flag=True, help="Print the whole run as JSON.")
@click.option(
    "--dry-run", is_flag=True, help="Fill the slots and print the messages; call no model."
)
@click.option(
    "--no-prepare",
    is_flag=True,
    help="Exit after the answer, and leave the work for the next turn queued.",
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
        options = self._options
        with tempfile.TemporaryDirectory(prefix="ctxflow-") as scratch:
            try:
                flow = options.load()
                display, result = self._run(flow, Path(scratch))
            except (ctxflow.CtxflowError, KeyboardInterrupt) as error:
                if self._result:
                    self._display.show_changes(self._result.to_dict()["changed_files"])
                if options.as_json:
                    streams.write_json(
                        self._result.to_dict() if self._result else _unstarted(error)
                    )
                raise
            self._show(display, result)
            if not (options.no_prepare or options.dry_run):
                streams.end_result()
                if result.status == "done":
                    flow.prepare(user=options.user)
                ctxflow.finish_background()
        return 0 if result.status == "done" else FAILED

    def _run(self, flow: "ctxflow.Flow", scratch: Path) -> tuple["Display", "ctxflow.Result"]:
        from ctxflow_cli.asking import Asker

        options = self._options
        inputs = options.inputs(flow, scratch)
        display = self._display = self._new_display()

        def on_event(event: "Event") -> None:
            if isinstance(event, ctxflow.events.RunFinished):
                self._result = event.result
            display.on_event(event)

        try:
            return display, flow.run(
                inputs,
                model=options.models,
                user=options.user,
                session=options.session,
                client=options.client,
                dry_run=options.dry_run,
                prepare=False,  # Not before the answer has been printed.
                on_event=on_event,
                **display.approvals(Asker(options.allow)),
            )
        finally:
            display.stop()

    def _new_display(self) -> "Display":
        from ctxflow_cli.display import Display

        display = Display()
        if sys.stderr.isatty() and not self._options.dry_run:
            from ctxflow_cli.live import LiveDisplay

            to_terminal = streams.result_stream().isatty() and not self._options.as_json
            display = LiveDisplay(stream_answer=to_terminal)
        display.take_log()
        return display

    def _show(self, display: "Display", result: "ctxflow.Result") -> None:
        from ctxflow_cli.display import messages_text

        report = result.to_dict()
        if self._options.as_json:
            streams.write_json(report)
        elif self._options.dry_run:
            streams.write_result(messages_text(report))
        elif result.status == "done" or result.output is not None:
            display.show_output(result.output)
        display.show_changes(report["changed_files"])
        display.show_usage(report)


def _unstarted(error: BaseException) -> dict[str, Any]:
    """What `--json` prints when there was no run to report on."""
    report = ctxflow.Result("", "failed", None, str(error) or "interrupted", ()).to_dict()
    return report | {"run_id": None}
