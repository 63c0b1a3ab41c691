"""The loop of `ctxflow chat`."""

import re
import secrets
import shlex
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import ctxflow
from ctxflow import events
from ctxflow_cli import streams
from ctxflow_cli.exit_codes import FAILED
from ctxflow_cli.option_values import read_models
from ctxflow_cli.options import FlowOptions
from ctxflow_cli.terminal.approval_prompt import Asker
from ctxflow_cli.terminal.chat_input import Keyboard, Pipe, Terminal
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


class _Held(Display):
    """Keeps what background work says from landing in the line that is being typed."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: list[str] = []

    def line(self, text: str) -> None:
        self._lines.append(text)

    def say_all(self) -> None:
        while self._lines:
            streams.say(self._lines.pop(0))


class Chat:
    def __init__(self, flow: "ctxflow.Flow", options: FlowOptions, inputs: dict[str, Any]) -> None:
        assert flow.conversation_input is not None
        self._flow = flow
        self._options = options
        self._words = flow.conversation_input
        self._opening = inputs.pop(self._words, None)
        self._inputs = inputs
        self._session = _new_session() if options.session is None else options.session
        self._is_live = sys.stderr.isatty() and streams.result_stream().isatty()
        self._held = _Held()
        self._last: ctxflow.Result | None = None
        self._has_failed = False
        self._commands: dict[str, Callable[[], None]] = {
            "/context": self._show_context,
            "/new": self._start_anew,
            "/clear": self._clear,
            "/files": self._show_files,
            "/help": self._show_help,
        }
        self._models = dict(options.models)
        self._asker = Asker(options.allow)
        self._changed: dict[str, None] = {}
        mode = flow.inputs.get(_MODE)
        self._modes = {f"/{each}".lower(): each for each in mode.choices} if mode else {}
        self._mode = inputs.get(_MODE, mode.default) if mode and self._modes else None

    def talk(self) -> int:
        """From a pipe, each line is a message, and the exit code says whether all were answered."""
        is_typed = bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())
        commands = [*self._modes, *self._commands, "/model", "/exit"]
        keyboard: Keyboard = Terminal(commands, lambda: self._mode or "") if is_typed else Pipe()
        self._held.take_log()
        self._begin()
        if self._opening is not None:
            self._attempt(partial(self._answer, self._opening), is_typed=is_typed)
        while (line := keyboard.read()) is not None and line.strip() not in ("/exit", "/quit"):
            self._held.say_all()
            self._attempt(partial(self._take, line), is_typed=is_typed)
        self._leave()
        return FAILED if self._has_failed and not is_typed else 0

    def _attempt(self, action: Callable[[], None], *, is_typed: bool) -> None:
        try:
            action()
        except (ctxflow.StoreError, ctxflow.FlowError) as error:
            self._has_failed = True
            streams.say_error(str(error))
        except KeyboardInterrupt:
            if not is_typed:
                raise
            streams.say("stopped")

    def _take(self, line: str) -> None:
        typed = _COMMAND.fullmatch(line.strip())
        command, rest = (typed[1].lower(), typed[2]) if typed else ("", None)
        if command in self._commands and not rest:
            self._commands[command]()
        elif command == "/model":
            self._choose_model(rest)
        elif command in self._modes:
            self._choose_mode(self._modes[command], rest)
        elif typed and not rest:
            streams.say(f"there is no command {typed[1]}; /help lists them")
        elif line.strip():
            self._answer(line[1:] if line.startswith("//") else line)

    def _choose_mode(self, mode: Any, words: str | None) -> None:
        self._mode = self._inputs[_MODE] = mode
        streams.say(f"mode: {mode}")
        if words:
            self._answer(words)

    def _choose_model(self, written: str | None) -> None:
        chosen = self._models | read_models((written or "").split())
        try:
            names = self._flow.models(chosen)
        except ctxflow.InputError as error:
            streams.say_error(str(error))
            return
        self._models = chosen
        for alias, name in names.items():
            streams.say(f"model: {name}" if alias == "default" else f"model {alias}: {name}")

    def _show_help(self) -> None:
        modes = "".join(f"{command:<9} switch to that mode\n" for command in self._modes)
        streams.say(modes + _HELP)

    def _show_files(self) -> None:
        streams.say("\n".join(self._changed) or "no file has been changed")

    def _begin(self) -> None:
        turns = sum(each["turns"] for each in self._stored().show()["sessions"])
        so_far = f", {turns:,} messages so far" if turns else ""
        streams.say(
            f"{self._flow.name}: session {self._session}{so_far}. /help lists the commands."
        )
        threading.Thread(target=self._prepare, args=[self._run_options()], daemon=True).start()

    def _prepare(self, options: dict[str, Any]) -> None:
        with suppress(ctxflow.CtxflowError):  # The first question will meet it too, and say so.
            self._flow.prepare(**options)

    def _answer(self, words: Any) -> None:
        display = Display()
        if self._is_live:
            from ctxflow_cli.terminal.live_display import LiveDisplay

            display = LiveDisplay(stream_answer=True, keep_table=False)
        display.take_log()
        changed: dict[str, None] = {}

        def on_event(event: events.Event) -> None:
            changed.update(dict.fromkeys(getattr(event, "changed", ())))
            display.on_event(event)

        inputs, result = {**self._inputs, self._words: words}, None
        options = self._run_options() | display.approvals(self._asker)
        try:
            result = self._last = self._flow.run(inputs, **options, on_event=on_event)
            self._has_failed |= result.status != "done"
        finally:
            self._held.take_log()
            display.stop()
            if result and (result.status == "done" or result.output is not None):
                display.show_output(self._reply(result.output))
            self._changed |= changed
            display.show_changes(list(changed))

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
        if self._last is None:
            streams.say("nothing has been asked yet")
            return
        report = self._last.to_dict()
        notes = "".join(f"\nnote: {notice}" for notice in report["notices"])
        streams.write_result(messages_text(report) + (notes and f"\n{notes}"))

    def _start_anew(self) -> None:
        self._session, self._last = _new_session(), None
        self._begin()

    def _clear(self) -> None:
        streams.say(f"deleted session {self._session}: {self._stored().delete():,} messages")
        self._start_anew()

    def _stored(self) -> "ctxflow.UserContext":
        return ctxflow.UserContext(self._options.user, self._session)

    def _leave(self) -> None:
        if self._last is not None:
            streams.say(f"to continue, add --session {shlex.quote(self._session)}")
        self._held.say_all()
        Display().take_log()
        slow = threading.Timer(
            1, streams.say, ["preparing for the next turn; Ctrl-C leaves that queued"]
        )
        slow.start()
        try:
            ctxflow.finish_background()
        finally:
            slow.cancel()


def _new_session() -> str:
    return f"{time.strftime('%Y%m%d-%H%M')}-{secrets.token_hex(3)}"
