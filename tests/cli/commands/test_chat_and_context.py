"""Tests `chat`, `context`, and `run` in a session."""

import json
import signal
import subprocess
import sys
import threading

import pytest

from support.command import ctxflow, start, wait_until
from support.conversations import said, turn
from support.model_server import reply
from support.terminal import Terminal

FLOW = """
inputs: {q: {type: string}}
conversation: {input: q}
slots: {history: {use: history}}
steps: {answer: {history: slots.history, prompt: "you said {{ inputs.q }}"}}
"""
LEARNING = """
inputs: {q: {type: string}}
conversation: {input: q, memory: {model: openai/m}}
output: noted
"""
FACT = '{"facts": [{"text": "The user keeps bees."}]}'


@pytest.fixture(autouse=True)
def flows(write, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_BASE", server.url)
    write("flow.yaml", FLOW)
    write("learning.yaml", LEARNING)


def shown():
    return json.loads(ctxflow("context", "show", "--json").stdout)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_the_answer_comes_before_the_preparation_which_survives_a_kill(server, ending):
    server.script = [reply(server.closing), reply(FACT)]
    with start("run", "learning.yaml", "-i", "q=I keep bees", "--session", "s") as process:
        assert process.stdout.read() == "noted\n"
        wait_until(lambda: server.requests)
        process.send_signal(ending)
    assert [job["kind"] for job in shown()["jobs"]] == ["facts"]
    ctxflow("run", "learning.yaml", "-i", "q=")
    found = shown()
    assert ([each["text"] for each in found["memories"]], found["jobs"]) == (
        ["The user keeps bees."],
        [],
    )


def test_a_script_that_ends_during_the_preparation_leaves_it_queued_unblamed(server):
    ending = threading.Event()
    server.script = [reply(ending, finish=None)]
    script = """if 1:
        import atexit, ctxflow
        atexit.register(ctxflow.finish_background)
        atexit.register(print, "ending", flush=True)
        ctxflow.load("learning.yaml").run({"q": "I keep bees"}, session="s")
        input()
    """
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script], text=True, **pipes) as process:
        wait_until(lambda: server.requests)
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == "ending\n"
        ending.set()
    assert [job["failures"] for job in shown()["jobs"]] == [0]


def test_no_prepare_leaves_the_work_queued(server):
    ctxflow("run", "learning.yaml", "-i", "q=I keep bees", "--session", "s", "--no-prepare")
    assert "facts for learning, session s" in ctxflow("context", "show").stdout
    assert server.requests == []


def test_import_search_export_rebuild_and_delete(write):
    record = turn("t1", "我对花生过敏", name="小林")
    line = json.dumps(record, ensure_ascii=False)

    def context(*arguments, **options):
        return ctxflow("context", *arguments, "--user", "u", **options)

    assert context("import", write("in.jsonl", line)).stdout == "imported 1 line\n"
    assert "1 already there" in context("import", "-", stdin=line.encode()).stdout
    assert "小林: 我对花生过敏" in context("search", "花生").stdout
    assert context("rebuild").stdout == "rebuilt the context of 1 message\n"
    assert json.loads(context("search", "花生", "--json").stdout)[0]["id"] == "t1"
    assert json.loads(context("export").stdout) == record
    assert ctxflow("context", "export").stdout == ""
    assert [context("delete", stdin=typed).returncode for typed in (b"", b"n\n")] == [2, 1]
    assert said("u") == ["我对花生过敏"]
    assert context("delete", stdin=b"y\n").returncode == 0
    assert context("show").stdout == "nothing is stored for user `u`\n"


def test_a_chat_from_a_pipe():
    typed = "one\n/context\n/nope\n/new\n二\n/clear\n//three\n"
    done = ctxflow("chat", "flow.yaml", "--model", "echo", "--session", "s", stdin=typed.encode())
    assert done.returncode == 0
    assert done.stdout.startswith(
        "you said one\n=== step answer, model echo; slots: history filled"
    )
    assert "there is no command /nope" in done.stderr
    assert said(session="s") == ["one", "you said one"]
    assert said()[2:] == ["/three", "you said /three"]


def test_a_chat_needs_a_conversation(write):
    done = ctxflow("chat", write("plain.yaml", "output: x"))
    assert (done.returncode, "add `conversation: {input: NAME}`" in done.stderr) == (2, True)


def test_a_chat_in_a_terminal_edits_streams_and_stops_an_answer(server):
    rest = threading.Event()
    server.script = [reply("first half, ", rest, "second half"), reply("endless", server.closing)]
    terminal = Terminal("chat", "flow.yaml", "--model", "openai/m")

    def enter(keys):
        wait_until(lambda: terminal.text().endswith(">"))
        terminal.type(keys)

    enter("世界\x01你好\r")  # Ctrl-A goes to the start of the line.
    terminal.wait_for("first half,")
    rest.set()
    terminal.wait_for("second half")
    enter("\x1b[A!\r")  # Up brings the last line back.
    terminal.wait_for("endless")
    terminal.process.send_signal(signal.SIGINT)
    terminal.wait_for("stopped")
    enter("\x04")
    assert terminal.finish().count("first half") == 1
    assert server.requests[1].body["messages"][-1]["content"] == "you said 你好世界!"
    assert (terminal.process.returncode, said()) == (0, ["你好世界", "first half, second half"])
