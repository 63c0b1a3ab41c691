"""The loop of `ctxflow chat`, which reads messages, runs the flow and handles `/commands`."""

import re
import secrets
import shlex
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import ctxflow
from ctxflow import events
from ctxflow_cli import streams
from ctxflow_cli.background_index import start_indexing
from ctxflow_cli.exit_codes import FAILED
from ctxflow_cli.option_values import read_models
from ctxflow_cli.options import FlowOptions
from ctxflow_cli.terminal.approval_prompt import ApprovalPrompt
from ctxflow_cli.terminal.chat_input import ChatInput, PipeInput, TerminalInput
from ctxflow_cli.terminal.display import Display, messages_text

_HELP = """\
/context  what each model call of the last turn was given
/model    show the model; /model [ALIAS=]NAME changes it
/files    the files that tools have changed in this chat
/new      start another session
/clear    delete this session, and start another
/exit     leave; Ctrl-D does too
Ctrl-C stops an answer. Alt-Enter starts a new line. Begin with // to send a leading /."""
_COMMAND = re.compile(r"(/[a-zA-Z]+)(?:\s+(.*))?", re.DOTALL)
_MODE = "mode"


class _BufferedDisplay(Display):
    """Buffers log lines from background work, so that none interrupts the user's typing."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: list[str] = []

    def line(self, text: str) -> None:
        self._lines.append(text)

    def print_buffered(self) -> None:
        while self._lines:
            streams.write_message(self._lines.pop(0))


class Chat:
    def __init__(self, flow: "ctxflow.Flow", options: FlowOptions, inputs: dict[str, Any]) -> None:
        assert flow.conversation_input is not None
        self._flow = flow
        self._options = options
        self._message_input = flow.conversation_input
        self._first_message = inputs.pop(self._message_input, None)
        self._inputs = inputs
        self._session = _new_session() if options.session is None else options.session
        self._is_live = sys.stderr.isatty() and streams.result_stream().isatty()
        self._background = _BufferedDisplay()
        self._last_result: ctxflow.Result | None = None
        self._has_failed = False
        self._commands: dict[str, Callable[[], None]] = {
            "/context": self._show_context,
            "/new": self._switch_to_new_session,
            "/clear": self._clear,
            "/files": self._show_files,
            "/help": self._show_help,
        }
        self._models = dict(options.models)
        self._approval_prompt = ApprovalPrompt(options.allow)
        self._changed_files: dict[str, None] = {}
        mode = flow.inputs.get(_MODE)
        self._modes = {f"/{each}".lower(): each for each in mode.choices} if mode else {}
        self._mode = inputs.get(_MODE, mode.default) if mode and self._modes else None

    def run(self) -> int:
        """Chat until the input ends, and return the exit code.

        From a pipe, each line is a message, and the exit code says whether all were answered.
        """
        is_interactive = bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())
        commands = [*self._modes, *self._commands, "/model", "/exit"]
        commands += ["/attach"] if self._flow.attached_inputs else []
        chat_input: ChatInput = (
            TerminalInput(commands, lambda: self._mode or "") if is_interactive else PipeInput()
        )
        self._background.capture_log()
        start_indexing(self._flow, dict(self._inputs))
        self._start_session()
        if self._first_message is not None:
            self._attempt(partial(self._answer, self._first_message), is_interactive=is_interactive)
        while (line := chat_input.read()) is not None and line.strip() not in ("/exit", "/quit"):
            self._background.print_buffered()
            self._attempt(partial(self._handle_line, line), is_interactive=is_interactive)
        self._finish()
        return FAILED if self._has_failed and not is_interactive else 0

    def _attempt(self, action: Callable[[], None], *, is_interactive: bool) -> None:
        try:
            action()
        except (ctxflow.StoreError, ctxflow.FlowError) as error:
            self._has_failed = True
            streams.write_error(str(error))
        except KeyboardInterrupt:
            if not is_interactive:
                raise
            streams.write_message("stopped")

    def _handle_line(self, line: str) -> None:
        match = _COMMAND.fullmatch(line.strip())
        command, rest = (match[1].lower(), match[2]) if match else ("", None)
        if command in self._commands and not rest:
            self._commands[command]()
        elif command == "/model":
            self._choose_model(rest)
        elif command == "/attach" and self._flow.attached_inputs:
            self._attach(rest)
        elif command in self._modes:
            self._choose_mode(self._modes[command], rest)
        elif match and not rest:
            streams.write_message(f"there is no command {match[1]}; /help lists them")
        elif line.strip():
            self._answer(line[1:] if line.startswith("//") else line)

    def _choose_mode(self, mode: Any, message: str | None) -> None:
        self._mode = self._inputs[_MODE] = mode
        streams.write_message(f"mode: {mode}")
        if message:
            self._answer(message)

    def _choose_model(self, argument: str | None) -> None:
        chosen = self._models | read_models((argument or "").split())
        try:
            names = self._flow.models(chosen)
        except ctxflow.InputError as error:
            streams.write_error(str(error))
            return
        self._models = chosen
        for alias, name in names.items():
            streams.write_message(
                f"model: {name}" if alias == "default" else f"model {alias}: {name}"
            )

    def _show_help(self) -> None:
        modes = "".join(f"{command:<9} switch to that mode\n" for command in self._modes)
        attach = "/attach   /attach FILE sends a picture or a PDF with the next message\n"
        streams.write_message(modes + attach * bool(self._flow.attached_inputs) + _HELP)

    def _show_files(self) -> None:
        streams.write_message("\n".join(self._changed_files) or "no file has been changed")

    def _start_session(self) -> None:
        turns = sum(each["turns"] for each in self._user_context().show()["sessions"])
        so_far = f", {turns:,} messages so far" if turns else ""
        streams.write_message(
            f"{self._flow.name}: session {self._session}{so_far}. /help lists the commands."
        )
        threading.Thread(target=self._prepare, args=[self._run_options()], daemon=True).start()

    def _prepare(self, options: dict[str, Any]) -> None:
        with suppress(ctxflow.CtxflowError):  # The first turn will report the same error.
            self._flow.prepare(**options)

    def _answer(self, message: Any) -> None:
        display = Display()
        if self._is_live:
            from ctxflow_cli.terminal.live_display import LiveDisplay

            display = LiveDisplay(stream_answer=True, keep_table=False)
        display.capture_log()
        changed: dict[str, None] = {}

        def on_event(event: events.Event) -> None:
            changed.update(dict.fromkeys(getattr(event, "changed", ())))
            display.on_event(event)

        inputs, result = {**self._inputs, self._message_input: message}, None
        options = self._run_options() | display.prompt_options(self._approval_prompt)
        options["timezone"] = self._options.timezone
        try:
            result = self._last_result = self._flow.run(inputs, **options, on_event=on_event)
            self._has_failed |= result.status != "done"
        finally:
            self._forget_sent_files()
            self._background.capture_log()
            display.stop()
            if result and (result.status == "done" or result.output is not None):
                display.show_output(self._reply(result.output))
                display.show_citations(result.to_dict())
            elif result:
                display.show_questions(result.to_dict(), self._options.allow)
            self._changed_files |= changed
            display.show_changes(list(changed))

    def _forget_sent_files(self) -> None:
        """Attach a file to one message only. The history carries it from then on."""
        for name in self._flow.attached_inputs:
            self._inputs.pop(name, None)

    def _attach(self, argument: str | None) -> None:
        free = [name for name in self._flow.attached_inputs if name not in self._inputs]
        path = Path((argument or "").strip().strip("'\"")).expanduser()
        if not free:
            streams.write_error(f"{self._flow.name} takes no more files with this message")
        elif not path.is_file():
            cause = f"there is no file {path}; " if argument else ""
            streams.write_error(f"{cause}name a picture or a PDF, as in /attach screen.png")
        else:
            self._inputs[free[0]] = str(path)
            streams.write_message(f"{path.name} goes with your next message")

    def _reply(self, output: Any) -> Any:
        key = self._flow.conversation_output
        return output if key is None else output[key]

    def _run_options(self) -> dict[str, Any]:
        given = self._options
        return {
            "model": self._models,
            "user": given.user,
            "session": self._session,
            "client": given.client,
        }

    def _show_context(self) -> None:
        if self._last_result is None:
            streams.write_message("nothing has been asked yet")
            return
        report = self._last_result.to_dict()
        notes = "".join(f"\nnote: {notice}" for notice in report["notices"])
        streams.write_result(messages_text(report) + (f"\n{notes}" if notes else ""))

    def _switch_to_new_session(self) -> None:
        self._session, self._last_result = _new_session(), None
        self._start_session()

    def _clear(self) -> None:
        streams.write_message(
            f"deleted session {self._session}: {self._user_context().delete():,} messages"
        )
        self._switch_to_new_session()

    def _user_context(self) -> "ctxflow.UserContext":
        return ctxflow.UserContext(self._options.user, self._session)

    def _finish(self) -> None:
        if self._last_result is not None:
            streams.write_message(f"to continue, add --session {shlex.quote(self._session)}")
        self._background.print_buffered()
        Display().capture_log()
        slow_notice = threading.Timer(
            1,
            streams.write_message,
            ["preparing for the next turn; Ctrl-C exits and leaves that work queued"],
        )
        slow_notice.start()
        try:
            ctxflow.finish_background()
        finally:
            slow_notice.cancel()


def _new_session() -> str:
    return f"{time.strftime('%Y%m%d-%H%M')}-{secrets.token_hex(3)}"
