"""Executes one run for `run`, `resume` or `replay`, and prints its result."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ctxflow
from ctxflow_cli import streams
from ctxflow_cli.exit_codes import FAILED, WAITING

if TYPE_CHECKING:
    from ctxflow.events import Event
    from ctxflow_cli.terminal.display import Display

RunSetup = Callable[[Path], "tuple[ctxflow.Flow, dict[str, Any]]"]
"""A function that takes a scratch folder, and returns the flow and arguments for `Flow.run`."""


class RunExecutor:
    def __init__(self, *, as_json: bool, allow: tuple[str, ...] = (), prepares: bool) -> None:
        """With `prepares`, the next turn's context is prepared after the answer is printed."""
        self._as_json = as_json
        self._allow = allow
        self._prepares = prepares
        self._result: ctxflow.Result | None = None
        self._user: str | None = None

    def execute(self, set_up: RunSetup) -> int:
        """Run the flow, print the result and return the exit code."""
        streams.reserve_stdout()
        with tempfile.TemporaryDirectory(prefix="ctxflow-") as scratch:
            try:
                flow, arguments = set_up(Path(scratch))
                result = self._run(flow, arguments)
            except (ctxflow.CtxflowError, KeyboardInterrupt) as error:
                if self._result:
                    self._display.show_changes(self._result.to_dict()["changed_files"])
                    self._offer_to_resume(self._result, arguments)
                if self._as_json:
                    streams.write_json(
                        self._result.to_dict() if self._result else _unstarted_report(error)
                    )
                raise
            self._show(result, arguments)
            if self._prepares:
                streams.end_result()
                if result.status == "done":
                    flow.prepare(user=self._user)
                ctxflow.finish_background()
        return {"done": 0, "waiting": WAITING}.get(result.status, FAILED)

    def _run(self, flow: "ctxflow.Flow", arguments: dict[str, Any]) -> "ctxflow.Result":
        from ctxflow_cli.terminal.approval_prompt import ApprovalPrompt

        display = self._display = self._new_display(is_live=not arguments.get("dry_run"))

        def on_event(event: "Event") -> None:
            if isinstance(event, ctxflow.events.RunStarted):
                self._user = event.user
            elif isinstance(event, ctxflow.events.RunFinished):
                self._result = event.result
            display.on_event(event)

        try:
            return flow.run(
                **arguments,
                prepare=False,  # `execute` prepares, once the answer has been printed.
                on_event=on_event,
                **display.prompt_options(ApprovalPrompt(self._allow)),
            )
        finally:
            display.stop()

    def _new_display(self, *, is_live: bool) -> "Display":
        from ctxflow_cli.terminal.display import Display

        display = Display()
        if sys.stderr.isatty() and is_live:
            from ctxflow_cli.terminal.live_display import LiveDisplay

            to_terminal = streams.result_stream().isatty() and not self._as_json
            display = LiveDisplay(stream_answer=to_terminal)
        display.capture_log()
        return display

    def _show(self, result: "ctxflow.Result", arguments: dict[str, Any]) -> None:
        from ctxflow_cli.terminal.display import messages_text

        report, display = result.to_dict(), self._display
        if self._as_json:
            streams.write_json(report)
        elif arguments.get("dry_run"):
            streams.write_result(messages_text(report))
        elif result.status == "done" or result.output is not None:
            display.show_output(result.output)
            display.show_citations(report)
        display.show_changes(report["changed_files"])
        display.show_usage(report)
        if result.status == "waiting":
            display.show_questions(report, self._allow)
        elif result.status != "done":
            self._offer_to_resume(result, arguments)

    def _offer_to_resume(self, result: "ctxflow.Result", arguments: dict[str, Any]) -> None:
        """Print the `resume` command, if the run has finished work that a new run would repeat."""
        steps = result.to_dict()["steps"].values()
        has_work = any(s["status"] == "done" or s.get("tool_calls") for s in steps)
        if has_work and result.recorded and not arguments.get("replay"):
            streams.write_message(f"to continue this run: ctxflow resume {result.run_id[:12]}")


def _unstarted_report(error: BaseException) -> dict[str, Any]:
    """Return the report that `--json` prints for a run that never started."""
    report = ctxflow.Result("", "failed", None, str(error) or "interrupted", ()).to_dict()
    return report | {"run_id": None}
