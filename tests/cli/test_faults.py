"""Tests that disk, store and network failures give clear errors and lose no acknowledged turn."""

import resource
import sqlite3
import subprocess
import threading
from contextlib import closing
from pathlib import Path

import pytest

import ctxflow as api
from ctxflow.store import sqlite
from support.command import COMMAND, ctxflow, start
from support.conversations import said
from support.model_server import reply

FLOW = """
    inputs: {q: {type: string}}
    conversation: {input: q}
    slots: {note: {use: file, with: {path: flow.yaml}, cache: true}}
    steps: {s: {system: "{{ slots.note }}", prompt: "{{ inputs.q }}", timeout: 1s, retry: 0}}
"""
TURN = ("run", "flow.yaml", "--session", "s", "--model", "echo", "-i")


@pytest.fixture(autouse=True)
def one_turn(write):
    write("flow.yaml", FLOW)
    assert ctxflow(*TURN, "q=first").returncode == 0


def with_room_for(size, *arguments):
    """Run the command with a limit on every file's size, to imitate a full disk.

    `/dev/full` would make only one of the files fail.
    """
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))  # noqa: E731
    done = subprocess.run([*COMMAND, *arguments], preexec_fn=limit, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def test_on_a_full_disk_the_answer_is_given_and_said_not_to_be_saved(write):
    long = write("long.txt", "word " * 100_000)
    done = with_room_for(200_000, *TURN, f"q=@{long}")
    assert (done.returncode, done.stdout.strip()) == (1, long.read_text().strip())
    assert "the answer was not saved" in done.stderr and "space" in done.stderr
    assert ctxflow(*TURN, "q=later").returncode == 0
    assert said() == ["first", "first", "later", "later"]


def test_a_batch_that_fills_the_disk_goes_on_later(write):
    write("rows.csv", "q\n" + "".join(f"{n} {'x' * 999}\n" for n in range(60)))
    batch = ("batch", "flow.yaml", "rows.csv", "-o", "out.jsonl", "--model", "echo", "--no-record")
    stopped = with_room_for(100_000, *batch)
    assert (stopped.returncode, "error: " in stopped.stderr) == (1, True)
    assert "were done before" in ctxflow(*batch).stderr
    assert len(Path("out.jsonl").read_text().splitlines()) == 60


def test_a_home_that_cannot_be_written_stops_a_session_before_any_call(model):
    """The home is in /proc, where even root cannot make a folder.

    Permissions alone would not stop root.
    """
    env = {"CTXFLOW_HOME": "/proc/ctxflow"}
    refused = ctxflow("run", "flow.yaml", "--session", "s", "-i", "q=x", env=env)
    assert (refused.returncode, model.requests) == (1, [])
    assert "set CTXFLOW_HOME" in refused.stderr
    done = ctxflow("run", "flow.yaml", "--model", "echo", "-i", "q=x", env=env)
    assert (done.returncode, done.stdout) == (0, "x\n")
    assert "without the cache" in done.stderr and "not being recorded" in done.stderr


def test_a_corrupt_cache_costs_only_a_notice(write):
    for file in Path("home/cache").glob("cache.db*"):
        file.write_bytes(b"garbage" * 999)
    done = ctxflow(*TURN, "q=second")
    assert (done.returncode, "delete that folder" in done.stderr) == (0, True)
    assert said()[-1] == "second"


def test_a_locked_store_fails_the_turn_and_resuming_saves_it(monkeypatch):
    monkeypatch.setattr(sqlite, "_LOCK_SECONDS", 0.2)
    flow = api.load("flow.yaml")
    with closing(sqlite3.connect("home/store/context.db")) as db:
        db.execute("BEGIN IMMEDIATE")
        result = flow.run({"q": "second"}, session="s", model="echo")
    assert (result.output, "close the program that holds it" in result.error) == ("second", True)
    assert flow.run(resume=result.run_id).status == "done"
    assert said() == ["first", "first", "second", "second"]


@pytest.mark.parametrize(
    ("answer", "says"),
    [
        (reply("half", threading.Event()), "timed out after 1s"),
        (reply("half", finish=None, fault=True), "scripted fault"),
        (reply("half", finish=None), "broke off"),
    ],
    ids=["hangs", "reports a fault", "just ends"],
)
def test_half_a_reply_is_never_saved_as_the_answer(model, answer, says):
    model.script = [answer]
    result = api.load("flow.yaml").run({"q": "second"}, session="s")
    assert says in result.error
    assert said() == ["first", "first"]


def test_the_record_of_a_finished_run_arrives_once_a_busy_store_is_free():
    with closing(sqlite3.connect("home/store/runs.db")) as db:
        db.execute("BEGIN IMMEDIATE")
        process = start("run", "flow.yaml", "--model", "echo", "-i", "q=late")
        assert any("to record a run" in line for line in process.stderr)
    assert (process.communicate()[0], process.returncode) == ("late\n", 0)
    assert [run["status"] for run in api.Runs().list()] == ["done", "done"]
