"""The store, cache and journal that each release wrote still open, resume and replay.

record.py made the dumps, from the flows in shop/.
"""

import json
import os
import shutil
import sqlite3
import sys
from contextlib import closing
from importlib.metadata import entry_points
from pathlib import Path

import pytest

import ctxflow
from ctxflow.journal.codec import wire_fields
from ctxflow.plugins.code_digest import pinned_digest
from ctxflow.plugins.outside import OUTSIDE
from ctxflow.plugins.producer import Producer
from ctxflow.runtime.plugin_calls import cache_key
from ctxflow.store import database, schema
from releases.record import FOLDER_OF_FLOWS, SHOP, WHOSE
from support.model_server import reply

RELEASES = [path.parent for path in Path(__file__).parent.glob("*/surface.txt")]
SQLITE = "SELECT t.name, c.* FROM sqlite_master t, pragma_table_info(t.name) c"
POSTGRES = """SELECT table_name, column_name, ordinal_position, data_type, collation_name,
    is_nullable, is_identity FROM information_schema.columns WHERE table_schema = 'ctxflow'"""


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, each_store, write, tmp_path, server, monkeypatch):
    """Restore the release's data, and return what it expected of it."""
    shutil.copytree(SHOP, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("HTTP_PROXY", server.url)
    if url := os.environ.get("CTXFLOW_STORE"):
        import psycopg

        with psycopg.connect(url) as db:
            db.execute((request.param / "postgres.sql").read_text("utf-8"))
    else:
        for name in ("store/context", "store/runs", "cache/cache"):
            with closing(sqlite3.connect(write(f"home/{name}.db", b""))) as db:
                db.executescript((request.param / f"{Path(name).name}.sql").read_text("utf-8"))
    return json.loads((request.param / f"{'postgres' if url else 'sqlite'}.json").read_bytes())


def test_the_store_opens_whole_and_takes_new_turns(release, server):
    stored = ctxflow.UserContext(WHOSE["user"])
    assert list(stored.export(everything=True)) == release["stored"]
    assert stored.search("茶")[0]["text"] == "我要茶"
    server.script = [reply('{"items": []}'), reply("Nothing.")]
    assert ctxflow.load("order.yaml").run({"message": "No."}, **WHOSE).output == "Nothing."
    assert [turn["content"] for turn in stored.export()] == ["我要茶", "Done.", "No.", "Nothing."]


def test_the_cache_still_answers_slots_steps_and_tool_rounds(release, server, monkeypatch):
    monkeypatch.setattr(cache_key, "folder_of", lambda flow: str(FOLDER_OF_FLOWS))
    report = ctxflow.load("cached.yaml").run(cache=True).to_dict()
    assert report["output"] == {"advert": "Buy tea.", "confirm": "Held."}
    assert (report["slots"]["stock"]["cached"], server.requests) == (True, [])


def test_the_interrupted_run_resumes_with_only_the_call_that_was_in_flight(release, server):
    server.script = [reply("Done again.")]
    report = ctxflow.load("order.yaml").run(resume=release["interrupted"]).to_dict()
    assert report["output"] == "Done again."
    assert [request.body["messages"] for request in server.requests] == [release["in_flight"]]
    assert not Path("reserved.txt").exists()  # The tool did not run again.
    assert report["steps"]["plan"]["slots"]["news"] == "late"
    if sys.version_info[:2] == (3, 11):  # A slot's digest covers its producer's bytecode.
        assert report["slots"]["stock"]["reused"]
        assert report["slots"]["history"]["reused"]
    said = [turn["content"] for turn in ctxflow.UserContext(WHOSE["user"]).export()]
    assert said == ["我要茶", "Done.", "Same again.", "Done again."]


def test_both_runs_replay_with_no_call(release, server):
    flow = ctxflow.load("order.yaml")
    confirm = flow.run(replay=release["done"]).to_dict()["steps"]["confirm"]
    assert (confirm["text"], confirm["tool_calls"][0]["result"]) == ("Done.", "reserved")
    steps = flow.run(replay=release["interrupted"]).to_dict()["steps"]
    assert (steps["label"]["text"], steps["confirm"]["status"]) == ("TEA\n\n绿茶", "cancelled")
    assert (server.requests, Path("reserved.txt").exists()) == ([], False)


def test_the_records_are_listed_and_shown(release):
    runs = ctxflow.Runs(WHOSE["user"])
    listed = [(each["run_id"], each["status"]) for each in runs.list()]
    assert listed == [(release["interrupted"], "interrupted"), (release["done"], "done")]
    assert runs.show(release["done"])["steps"]["plan"]["data"] == {"items": ["tea", "茶"]}


@pytest.mark.parametrize("folder", RELEASES, ids=lambda path: path.name)
def test_every_field_of_its_journal_is_still_read(folder):
    assert set((folder / "journal.txt").read_text("utf-8").split()) <= set(wire_fields())


def columns():
    """Describe each column of the context store and the run records, after any migration."""
    found = []
    for store in (database.database(), database.run_records()):
        with store.writing() as db:
            found += db.execute(POSTGRES if database.shared_server() else SQLITE).fetchall()
    return sorted({row for row in found if not row[0].startswith("cache")}, key=str)


def test_a_new_store_has_the_same_columns_as_the_releases(release, monkeypatch, tmp_path):
    released = columns()
    monkeypatch.setenv("CTXFLOW_HOME", str(tmp_path / "another"))
    if server := database.shared_server():
        with server.transaction("BEGIN") as db:
            db.execute("DROP SCHEMA ctxflow CASCADE")
        for format in (schema.CONTEXT, schema.RUNS):
            server.migrate(format)
    assert len(released) > 100
    assert columns() == released


@pytest.mark.skipif(sys.version_info >= (3, 15), reason="no release was recorded on this Python")
def test_every_built_in_producer_has_a_pinned_digest():
    declared = [Producer.declared_on(each.load()) for each in entry_points(group="ctxflow.plugins")]
    producers = [OUTSIDE, *filter(None, declared)]
    assert len(producers) > 15
    assert [each.name for each in producers if not pinned_digest(each.function)] == []
