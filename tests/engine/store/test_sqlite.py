"""The store's file: its format, its faults, and several processes at once."""

import json
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest

import ctxflow
from ctxflow.store import database, schema
from support.command import ROOT
from support.conversations import said, store

FORMATS = ROOT / "tests/releases/formats"
TALKER = """
import itertools, sys, ctxflow
flow = ctxflow.load("flow.yaml")
for n in itertools.islice(itertools.count(), int(sys.argv[2])):
    assert flow.run({"q": f"{sys.argv[1]}-{n}"}, session="s").status == "done"
    print(f"{sys.argv[1]}-{n}", flush=True)
"""
FLOW = """
inputs: {q: {type: string}}
conversation: {input: q}
slots: {history: {use: compress, with: {max_tokens: 100, strategy: extractive}}}
output: "{{ slots.history | length }}"
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "home/store").mkdir(parents=True)
    return tmp_path / "home/store/context.db"


def execute(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)
    database._sqlite_file.cache_clear()


def talker(name, count):
    command = [sys.executable, "-c", TALKER, name, str(count)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize("version", range(1, len(schema.CONTEXT.migrations) + 1))
def test_a_store_of_each_format_opens_whole(path, version):
    execute(path, (FORMATS / f"store-{version}.sql").read_text("utf-8"))
    expected = json.loads((FORMATS / f"store-{version}.json").read_bytes())
    stored = ctxflow.UserContext("u")
    assert list(stored.export(everything=True)) == expected
    assert stored.search("花生")[0]["text"].endswith("对花生过敏")
    assert stored.search("painted fences")[0]["text"] == "I painted the fence last week."


def test_a_migration_keeps_the_data_and_is_all_or_nothing(path, monkeypatch):
    store("kept")
    step, first = "ALTER TABLE turns ADD COLUMN mood TEXT", schema.CONTEXT.migrations
    database._sqlite_file.cache_clear()
    monkeypatch.setattr(
        schema, "CONTEXT", replace(schema.CONTEXT, migrations=(*first, f"{step};\nnonsense"))
    )
    with pytest.raises(ctxflow.StoreError):
        said()
    monkeypatch.setattr(schema, "CONTEXT", replace(schema.CONTEXT, migrations=(*first, step)))
    assert said() == ["kept"]
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (len(first) + 1,)


@pytest.mark.parametrize(
    ("spoil", "says"),
    [
        (
            f"PRAGMA user_version = 99; PRAGMA application_id = {schema.CONTEXT.application_id}",
            "upgrade",
        ),
        ("CREATE TABLE theirs (x)", "another program's database"),
        (None, "restore it from a backup"),
    ],
)
def test_a_store_that_cannot_be_used_is_left_alone_and_named(path, load, spoil, says):
    execute(path, spoil) if spoil else path.write_bytes(b"not a database" * 100)
    before = path.read_bytes()
    with pytest.raises(ctxflow.StoreError, match=says):
        load(FLOW).run({"q": "x"}, session="s")
    assert load("output: x").run().output == "x"
    assert path.read_bytes() == before


def test_only_its_owner_can_read_it(tmp_path):
    store("x")
    files = [tmp_path / "home", *(tmp_path / "home").rglob("*")]
    assert len(files) > 2
    assert {stat.S_IMODE(each.stat().st_mode) & 0o077 for each in files} == {0}


def test_processes_that_start_together_lose_nothing(write):
    write("flow.yaml", FLOW)
    outputs = [each.communicate()[0].split() for each in [talker(n, 15) for n in "abcd"]]
    assert [len(lines) for lines in outputs] == [15] * 4
    assert sorted(said()[::2]) == sorted(line for lines in outputs for line in lines)


def test_every_acknowledged_turn_survives_a_kill(write):
    write("flow.yaml", FLOW)
    acknowledged = []
    for name, count in (("a", 1), ("b", 7), ("c", 20)):
        with talker(name, 10**6) as process:
            acknowledged += [process.stdout.readline().strip() for _ in range(count)]
            process.kill()
            acknowledged += process.stdout.read().split()
    roles = [each["role"] for each in ctxflow.UserContext().export()]
    assert set(acknowledged) <= set(said())
    assert roles == ["user", "assistant"] * (len(roles) // 2)


def test_a_live_process_does_not_write_to_a_store_that_was_migrated_under_it(path):
    store("first")
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(ctxflow.StoreError, match="upgrade"):
        store("second", session="other")


def test_after_a_restore_a_live_process_gives_no_one_anothers_turn(path):
    store("tea", user="a")
    with closing(sqlite3.connect(path)) as db, closing(sqlite3.connect(":memory:")) as backup:
        db.backup(backup)
        store("my parrot", user="a", session="later")
        assert ctxflow.UserContext("a").search("parrot")
        backup.backup(db)
    store("a salary", user="b")
    store("coffee", user="a", session="other")
    assert ctxflow.UserContext("a").search("parrot") == []
