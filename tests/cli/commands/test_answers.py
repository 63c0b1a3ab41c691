"""Questions on the command line, with a terminal and without one."""

import json

import pytest

from support.command import ctxflow
from support.terminal import Terminal

pytestmark = pytest.mark.usefixtures("flow")


@pytest.fixture
def flow(write):
    write(
        "flow.yaml",
        """
        inputs: {topic: {type: string, default: tea}}
        steps:
          check: {ask: "Send {{ inputs.topic }}?", schema: {enum: ["yes", "no"]}}
          count: {ask: How many?, schema: {type: integer}, default: 3}
        output: "{{ steps.check }} {{ steps.count }}"
        """,
    )


def test_without_a_terminal_the_command_exits_with_3_and_resume_answers():
    done = ctxflow("run", "flow.yaml", "--json", "-i", "topic=茶\x1b[2J")
    report = json.loads(done.stdout)
    assert (done.returncode, report["status"], len(report["questions"])) == (3, "waiting", 2)
    assert "  Send 茶\\x1b[2J?\n  [yes / no]\nto answer: ctxflow resume" in done.stderr
    assert report["run_id"][:12] in ctxflow("runs", "list", "--waiting").stdout

    unnamed = ctxflow("resume", "last", "--answer", "yes")
    assert (unnamed.returncode, "one --question for each" in unnamed.stderr) == (2, True)
    wrong = ctxflow("resume", "last", "--question", "count", "--answer", "many")
    assert (wrong.returncode, "is not of type 'integer'" in wrong.stderr) == (2, True)
    assert ctxflow("resume", "last", "--question", "count", "--answer", "7").returncode == 3
    done = ctxflow("resume", "last", "--answer", "yes")
    assert (done.returncode, done.stdout) == (0, "yes 7\n")
    assert "not waiting for an answer" in ctxflow("resume", "last", "--answer", "no").stderr


def test_a_terminal_prompts_until_the_answer_fits():
    terminal = Terminal("run", "flow.yaml")
    for shown, typed in (
        ("[yes / no] >", "可以\n"),
        ("is not one of", "yes\n"),
        ("default: 3] >", "\n"),
    ):
        terminal.wait_for(shown)
        terminal.type(typed)
    assert "yes 3" in terminal.finish().split("\n")
    assert terminal.process.returncode == 0


def test_ctrl_d_leaves_a_question_for_later():
    terminal = Terminal("run", "flow.yaml")
    for shown, typed in (("[yes / no] >", "no\n"), ("default: 3] >", "\x04")):
        terminal.wait_for(shown)
        terminal.type(typed)
    terminal.finish()
    assert terminal.process.returncode == 3
    assert ctxflow("resume", "last", "--answer", "1").stdout == "no 1\n"


def test_cancel_ends_a_waiting_run():
    ctxflow("run", "flow.yaml")
    assert ctxflow("runs", "prune", "--all").stdout == "deleted 0 records\n"
    assert ctxflow("runs", "cancel", "last").returncode == 0
    assert "is not waiting" in ctxflow("runs", "cancel", "last").stderr
    assert ctxflow("runs", "prune", "--all").stdout == "deleted 1 record\n"


def test_a_batch_collects_a_row_once_it_has_been_answered(write, tmp_path):
    write("rows.csv", "topic\ntea\n")
    batch = ("batch", "flow.yaml", "rows.csv", "-o", "out.jsonl")
    assert ctxflow(*batch).returncode == 1
    row = json.loads((tmp_path / "out.jsonl").read_text())
    assert "waiting for an answer in step `check`" in row["error"]
    pairs = ("--question", "check", "--answer", "yes", "--question", "count", "--answer", "2")
    assert ctxflow("resume", row["run_id"], *pairs).returncode == 0
    assert ctxflow(*batch).returncode == 0
    assert json.loads((tmp_path / "out.jsonl").read_text())["output"] == "yes 2"


def test_an_evaluation_takes_the_default(write):
    write(
        "one.yaml", "inputs: {q: {type: string}}\nsteps: {a: {ask: '{{ inputs.q }}', default: ok}}"
    )
    write("rows.csv", "q,expected\nwell?,ok\n")
    done = ctxflow("eval", "one.yaml", "rows.csv", "--score", "exact", "--json")
    assert json.loads(done.stdout)["scores"]["exact"]["mean"] == 1
