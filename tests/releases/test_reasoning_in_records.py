"""A run that release c44b72c recorded, and that was interrupted in its tool loop.

Its replies hold `<think>` tags, which that release left in their text.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import ctxflow
from support.model_server import reply

FIXTURE = Path(__file__).parent / "formats" / "interrupted-1"


@pytest.fixture
def flow(write, tmp_path):
    shutil.copytree(FIXTURE, tmp_path, dirs_exist_ok=True)
    with closing(sqlite3.connect(write("home/store/runs.db", b""))) as db:
        db.executescript((FIXTURE / "runs.sql").read_text("utf-8"))
    return ctxflow.load("flow.yaml")


def test_it_resumes_and_repeats_only_the_call_that_was_in_flight(flow, model):
    model.script = [reply("Fine.")]
    result = flow.run(resume="last")
    assert (result.output, result.to_dict()["steps"]["plan"]["data"]) == ("Fine.", {"title": "Tea"})
    (request,) = model.requests
    assert request.body["messages"][0]["content"].startswith('Review print("tea") against')
    assert request.body["messages"][1]["reasoning_content"] == "I should read it."
    assert not Path("note.txt").exists()  # The tool that wrote it did not run again.
    assert flow.run(replay="last").output == "Fine."


def test_it_replays_as_far_as_it_went(flow):
    steps = flow.run(replay="last").to_dict()["steps"]
    statuses = [steps[name]["status"] for name in ("plan", "draft/write", "save", "review")]
    assert statuses == ["done", "done", "done", "cancelled"]
