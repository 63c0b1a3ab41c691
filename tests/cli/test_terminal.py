"""Tests the live display in a real pseudo-terminal."""

import re
import threading

import pytest

from support.command import ctxflow
from support.model_server import reply
from support.terminal import Terminal


@pytest.fixture(autouse=True)
def flow(write, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_BASE", server.url)
    write(
        "flow.yaml",
        """
        models: {default: openai/m}
        slots: {greeting: {value: hi}}
        steps: {answer: {prompt: "{{ slots.greeting }}", retry: {times: 1, delay: 0}}}
        """,
    )


def test_nodes_are_shown_live_then_the_answer_streams_once_as_plain_text(server):
    first, second = threading.Event(), threading.Event()
    server.script = [reply(first, "[bold]你好 ", second, "\x1b[2Jend")]
    terminal = Terminal("run", "flow.yaml")
    terminal.wait_for("step answer running")
    assert "slot greeting filled" in terminal.text()
    first.set()
    terminal.wait_for("[bold]你好")
    second.set()
    text = terminal.finish()
    assert text.count("你好") == text.count("[bold]你好 \\x1b[2Jend\n") == 1
    assert "11 tokens in, 5 out, cost unknown: no price for openai/m" in text
    assert not terminal.screen.cursor.hidden


def test_a_reply_that_broke_off_is_marked_void(server):
    server.script = [reply("half", finish=None), reply("whole")]
    text = Terminal("run", "flow.yaml").finish()
    assert text.index("half") < text.index("the text above is void") < text.index("whole")


def test_redirected_output_holds_only_the_final_answer(server, tmp_path):
    server.script = [reply("half", finish=None), reply("whole")]
    with (tmp_path / "out").open("w") as out:
        assert "step answer done" in Terminal("run", "flow.yaml", stdout=out).finish()
    assert (tmp_path / "out").read_text() == "whole\n"


def test_reasoning_streams_dimmed_above_the_answer(server):
    answering = threading.Event()
    server.script = [reply("<think>Let me \x1b[2Jsee.", answering, "</think>Yes.")]
    terminal = Terminal("run", "flow.yaml")
    terminal.wait_for("Let me \\x1b[2Jsee.")
    answering.set()
    assert "see.\n\nYes.\n" in terminal.finish()
    assert b"\x1b[2mLet me " in terminal.received


def test_an_answer_after_a_lone_closing_tag_is_shown_once(server):
    server.script = [reply("Let me see.\n</think>\n\n", "Yes.")]
    assert Terminal("run", "flow.yaml").finish().count("Yes.") == 1


def test_reasoning_is_never_printed_in_a_pipe_and_is_folded_in_the_page(server, tmp_path):
    server.script = [reply({"reasoning_content": "<b>zebras"}, "Yes.")]
    done = ctxflow("run", "flow.yaml")
    assert (done.stdout, done.stderr) == ("Yes.\n", "")
    ctxflow("runs", "show", "last", "--html", "run.html")
    folded = (
        r'<details class="reasoning"><summary[^>]*>reasoning</summary><pre[^>]*>\n&lt;b&gt;zebras'
    )
    assert re.search(folded, (tmp_path / "run.html").read_text("utf-8"))
