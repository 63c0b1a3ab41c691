"""What differs on Windows and macOS. Their behaviour is imitated here, not run."""

import asyncio
import signal
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

import ctxflow
from ctxflow.language import tools
from ctxflow_cli.event_loop import on_stop_signal
from ctxflow_cli.terminal.approval_prompt import ApprovalPrompt


def test_a_loop_with_no_signal_handlers_still_hears_sigterm(monkeypatch):
    def unsupported(*arguments):
        raise NotImplementedError

    async def main():
        stopped = asyncio.Event()
        monkeypatch.setattr(asyncio.get_running_loop(), "add_signal_handler", unsupported)
        on_stop_signal(stopped.set)
        handlers[signal.SIGTERM](signal.SIGTERM, None)
        return await asyncio.wait_for(stopped.wait(), 5)

    handlers = {}
    monkeypatch.setattr(signal, "signal", handlers.__setitem__)
    assert asyncio.run(main())


@pytest.mark.parametrize(("typed", "approved"), [("n\by\xe0K\r", True), ("\r", False)])
def test_an_approval_is_asked_on_the_windows_console(monkeypatch, typed, approved):
    keys = list("y\r")  # These were typed before the question.
    console = SimpleNamespace(kbhit=lambda: bool(keys), getwch=lambda: keys.pop(0))
    monkeypatch.setitem(sys.modules, "msvcrt", console)
    imitation = SimpleNamespace(platform="win32", stderr=sys.stderr)
    monkeypatch.setattr("ctxflow_cli.terminal.line_input.sys", imitation)

    async def main():
        asyncio.get_running_loop().call_later(0.05, keys.extend, typed)
        approval = ctxflow.Approval("run", "steps.s", "run_command", "1", "dir")
        return await ApprovalPrompt(()).ask(nullcontext, approval)

    assert asyncio.run(main()) is approved


def test_a_windows_command_keeps_its_backslashes(monkeypatch):
    monkeypatch.setattr(tools, "sys", SimpleNamespace(platform="win32"))
    words = tools._words(r'"C:\Program Files\node.exe" .\mcp\server.js')
    assert words == [r"C:\Program Files\node.exe", r".\mcp\server.js"]


@pytest.mark.parametrize("path", ["HOME/config.yaml", "Home/store/context.db"])
def test_ctxflows_own_folder_is_guarded_in_any_case(tmp_path, path):
    with pytest.raises(ctxflow.ToolError, match="own folder"):
        ctxflow.RunContext(workspace=tmp_path).in_workspace(path)
