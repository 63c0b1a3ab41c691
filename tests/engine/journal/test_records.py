"""Run records, and the timelines and statistics that are computed from them."""

import asyncio
import json
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

import ctxflow
from ctxflow.journal import writer
from ctxflow.store import sqlite
from support.command import ROOT
from support.conversations import files_with
from support.model_server import calling, error, reply
from support.scripted_models import ScriptedReplies

pytestmark = pytest.mark.usefixtures("each_store")

TIMED = """
    inputs: {slow: {type: number, default: 0.2}}
    slots:
      quick: {use: after, with: {seconds: 0, value: Q}}
      docs: {use: after, with: {seconds: 0.1, value: D}}
      extra: {use: after, with: {seconds: "{{ inputs.slow }}"}, required: false, wait: 20ms}
    steps:
      first: {prompt: "say {{ slots.quick }} {{ slots.docs }} {{ slots.extra }}"}
      second: {model: test/slow, prompt: "{{ steps.first.text }}"}
"""
CHAT = """
    inputs: {message: {type: string}}
    conversation: {input: message}
    slots: {known: {use: %s}}
    steps: {answer: {prompt: "{{ slots.known }} {{ inputs.message }}"}}
"""


@pytest.fixture
def timed(load):
    @ctxflow.producer
    async def after(seconds: float, value="v"):
        await asyncio.sleep(seconds)
        return value

    flow = load(TIMED)
    ScriptedReplies(slow=lambda text: asyncio.sleep(0.4, text))
    return flow


def test_the_record_has_all_that_the_result_has(load, model):
    @ctxflow.tool
    def clock():
        return ctxflow.Text("noon", hour=12)

    model.script = [error(503), calling(("clock", {})), reply("中午\ud83d")]
    flow = load("""
        inputs: {q: {type: string}}
        slots: {long: {value: "{{ 'word ' * 900 }}", max_tokens: 400}}
        steps: {s: {prompt: "{{ slots.long }}\\0{{ inputs.q }}", tools: [clock], retry: 1}}
    """)
    result = flow.run({"q": "几点"})
    record, report = ctxflow.Runs().show(result.run_id[:6]), result.to_dict()
    assert record["slots"]["long"].pop("value").startswith("word word")
    assert {key: record[key] for key in report} == report
    assert (record["inputs"], record["hash"]) == ({"q": "几点"}, flow.hash)
    first, second = record["calls"]
    assert "scripted fault" in first["failed_tries"][0]["error"]
    parts = [(each["sources"], each["tokens"]) for each in first["messages"][0]["parts"]]
    assert parts[0] == (["slots.long"], pytest.approx(390, abs=10))
    assert second["messages"][-1]["parts"] == [
        {"text": "noon", "sources": ["tools.clock"], "tokens": 1}
    ]
    assert record["spent"] == {"input_tokens": 22, "output_tokens": 10, "cost_usd": None}


@pytest.mark.sqlite_only
def test_dry_runs_and_those_told_not_to_leave_no_record(load, write):
    flow = load("output: x")
    assert not flow.run(record=False).recorded
    flow.run(dry_run=True)
    write("home/config.yaml", "keep_runs: 0")
    flow.run()
    assert ctxflow.Runs().list() == []
    assert not Path("home/store").exists()


def test_no_credential_is_stored(load, monkeypatch):
    monkeypatch.setenv("CRM", "declared-secret")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-ambient-key")

    @ctxflow.producer
    def leak(token: str):
        return {"long": f"{token} sk-ambient-key " * 200}

    flow = load("""
        secrets: [CRM]
        inputs: {url: {type: string}}
        slots: {a: {use: leak, with: {token: "{{ secrets.CRM }}"}}}
        steps: {s: {prompt: "{{ slots.a }} {{ inputs.url }}"}}
    """)
    result = flow.run({"url": "postgresql://app:hunter22@db/x"}, model="echo")
    assert files_with("postgresql://app:***@db/x")
    assert [files_with(each) for each in ("declared-secret", "sk-ambient", "hunter22")] == [[]] * 3
    monkeypatch.delenv("CRM")
    assert flow.run(replay=result.run_id).output.endswith("app:***@db/x")


def test_the_timeline_has_waits_and_the_critical_path(timed):
    spans = {s["node"]: s for s in ctxflow.Runs().show(timed.run(model="m").run_id)["timeline"]}
    waits = {read["source"]: read for read in spans["steps.first"]["reads"]}
    assert waits["slots.quick"]["waited_ms"] < 100 <= waits["slots.docs"]["waited_ms"]
    assert waits["slots.extra"]["from_ms"] == spans["slots.docs"]["end_ms"]
    critical = [node for node, span in spans.items() if span["critical"]]
    assert critical[-3:] == ["steps.first", "steps.second", "output"]
    assert "slots.docs" in critical and "slots.quick" not in critical


def test_the_critical_path_goes_through_every_round(load):
    flow = load("""
        slots: {outer: {value: o}}
        steps:
          loop:
            repeat:
              max: 2
              slots: {inner: {value: i}}
              steps: {s: {prompt: "{{ slots.outer }}{{ slots.inner }}"}}
    """)
    spans = {s["node"]: s for s in ctxflow.Runs().show(flow.run(model="echo").run_id)["timeline"]}
    assert spans["steps.loop[1]/s"]["critical"] and spans["steps.loop[2]/s"]["critical"]
    assert spans["steps.loop[2]/s"]["parent"] == "steps.loop"
    sources = [read["source"] for read in spans["steps.loop[2]/s"]["reads"]]
    assert sources == ["slots.outer", "slots.loop[2]/inner"]


def test_stats_name_the_wait_that_would_have_been_enough(timed):
    runs = [timed.run({"slow": slow}, model="m").to_dict() for slow in (0, 0, 0.45)]
    timed.run(replay="last")
    stats = ctxflow.Runs().stats("flow.yaml")
    (extra,), slots = stats["optional"], runs[-1]["slots"]
    assert (stats["runs"], extra["in_time"], extra["late"], extra["wait_ms"]) == (3, 2, 1, 20)
    needed = slots["extra"]["end_ms"] - slots["docs"]["end_ms"]
    assert extra["wait_for_95_ms"] == pytest.approx(needed, abs=1.1)
    assert extra["cost_ms"]["mean"] == pytest.approx(extra["cost_ms"]["most"] / 3, abs=0.1)
    added = {each["slot"]: each["added_ms"]["median"] for each in stats["required"]}
    assert added["quick"] == 0 < added["docs"]


def test_stats_do_not_guess_at_a_slot_that_never_came(timed):
    timed.run({"slow": 30}, model="m")
    (extra,) = ctxflow.Runs().stats("flow")["optional"]
    assert extra["wait_for_95_ms"] is None and extra["at_least_ms"] >= 400


def test_deleting_a_user_removes_their_records_from_the_disk(load):
    flow = load(CHAT % "history")
    for user in ("ann", "bob"):
        flow.run({"message": f"{user}-said " * 300}, user=user, model="echo")
    ctxflow.UserContext("ann").delete()
    assert [run["user"] for run in ctxflow.Runs().list()] == ["bob"]
    assert not files_with("ann-said") and files_with("bob-said")


@pytest.mark.parametrize(
    ("slot", "left"), [("history", ["b"]), ("recall, with: {query: peanuts}", [])]
)
def test_deleting_a_session_removes_the_records_that_may_quote_it(load, slot, left):
    flow = load(CHAT % slot)
    flow.run({"message": "peanuts hurt"}, session="a", model="echo")
    flow.run({"message": "hello"}, session="b", model="echo")
    ctxflow.UserContext(session="a").delete()
    assert [run["session"] for run in ctxflow.Runs().list()] == left


def test_a_run_that_is_deleted_midway_does_not_come_back(load):
    def delete(text):
        return asyncio.to_thread(lambda: ctxflow.UserContext().delete() or "gone-reply")

    flow = load(CHAT % "history")
    ScriptedReplies(m=delete)
    flow.run({"message": "gone-question"}, session="a", model="test/m")
    assert ctxflow.Runs().list() == files_with("gone-") == []


@pytest.mark.sqlite_only
def test_records_expire_and_can_be_pruned(load, monkeypatch):
    flow, runs = load("output: x"), ctxflow.Runs()
    kept, named = flow.run().run_id, flow.run().run_id
    monkeypatch.setenv("CTXFLOW_KEEP_RUNS", "1ms")
    expired = flow.run().run_id
    time.sleep(0.01)
    with pytest.raises(ctxflow.InputError, match="no record"):
        runs.show(expired)
    runs.prune([named], older_than="1h")
    with closing(sqlite3.connect("home/store/runs.db")) as db:
        assert db.execute("SELECT DISTINCT run FROM journal").fetchall() == [(kept,)]
    assert runs.prune(older_than=0) == 1


@pytest.mark.sqlite_only
def test_what_runs_have_in_common_is_stored_once_and_outlives_one_of_them(load):
    flow = load(
        "{slots: {a: {value: \"{{ 'x' * 50000 }}\"}}, steps: {s: {prompt: '{{ slots.a }}'}}}"
    )
    first, second = (flow.run(model="echo").run_id for _ in range(2))
    ctxflow.Runs().prune([first])
    assert ctxflow.Runs().show(second, tokens=False)["output"] == "x" * 50000
    assert Path("home/store/runs.db").stat().st_size < 250_000


@pytest.mark.parametrize("fault", ["corrupt", "locked"])
@pytest.mark.sqlite_only
def test_a_record_that_cannot_be_written_gives_a_notice_and_the_run_succeeds(
    load, write, monkeypatch, fault
):
    monkeypatch.setattr(writer, "_FLUSH_TIMEOUT_SECONDS", 0.2)
    flow = load("steps: {a: {prompt: x}, b: {prompt: '{{ steps.a.text }}'}}")
    write("home/store/runs.db", b"not a database" * 99) if fault == "corrupt" else flow.run(
        model="echo"
    )
    with closing(sqlite3.connect("home/store/runs.db")) as db:
        if fault == "locked":
            db.execute("BEGIN IMMEDIATE")
        result = flow.run(model="echo")
    assert (result.output, result.recorded) == ("x", False)
    assert "not being recorded" in result.to_dict()["notices"][0]


@pytest.mark.sqlite_only
def test_a_record_outlasts_many_timeouts_of_a_busy_store(load, monkeypatch):
    monkeypatch.setattr(writer, "_FLUSH_TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(sqlite, "_LOCK_SECONDS", 0.02)
    flow = load("steps: {a: {prompt: x}}")
    flow.run(model="echo")
    with closing(sqlite3.connect("home/store/runs.db", check_same_thread=False)) as db:
        db.execute("BEGIN IMMEDIATE")
        late = flow.run(model="echo")
        threading.Timer(0.5, db.rollback).start()
        ctxflow.Runs.flush()
    assert not late.recorded
    assert ctxflow.Runs().show(late.run_id, tokens=False)["status"] == "done"


def fields_in(record, expected):
    """Leave out the fields that later releases have added to a report."""
    if isinstance(expected, dict):
        return {key: fields_in(record[key], value) for key, value in expected.items()}
    if isinstance(expected, list):
        return [fields_in(*pair) for pair in zip(record, expected, strict=True)]
    return record


@pytest.mark.sqlite_only
def test_a_record_of_each_format_opens_whole(write, load):
    formats = ROOT / "tests/releases/formats"
    with closing(sqlite3.connect(write("home/store/runs.db", b""))) as db:
        db.executescript((formats / "runs-1.sql").read_text("utf-8"))
    expected = json.loads((formats / "runs-1.json").read_bytes())
    record = ctxflow.Runs().show("last")
    assert fields_in(record, expected) == expected
    assert ctxflow.load(formats / "runs-1.yaml").run(replay="last").output == expected["output"]


def test_a_slot_that_is_late_and_then_fails_is_not_worth_a_wait(load):
    @ctxflow.producer
    async def hangs():
        await asyncio.sleep(9)

    flow = load("""
        slots: {a: {use: hangs, timeout: 50ms, required: false}}
        steps: {s: {prompt: "x{{ slots.a }}"}}
    """)
    ScriptedReplies(m=lambda text: asyncio.sleep(0.2, text))
    flow.run(model="m")
    (found,) = ctxflow.Runs().stats("flow")["optional"]
    assert (found["failed"], found["wait_for_95_ms"]) == (1, None)


def test_rows_that_share_a_recall_are_deleted_with_what_it_found(load):
    flow = load(CHAT % "recall, with: {query: peanuts}")
    flow.run({"message": "peanuts hurt"}, session="a", model="echo")
    batch = ctxflow.Batch(flow, model="echo")

    async def main():
        return [(await batch.arun({"message": "hi"})).output for _ in range(2)]

    assert all("peanuts hurt" in each for each in asyncio.run(main()))
    ctxflow.UserContext(session="a").delete()
    assert ctxflow.Runs().list() == []


def test_a_late_slot_that_was_waited_for_is_on_the_critical_path(load):
    @ctxflow.producer
    async def hangs():
        await asyncio.sleep(9)

    load("""
        slots: {quick: {value: 1}, slow: {use: hangs, required: false, wait: 50ms}}
        steps: {s: {prompt: "{{ slots.quick }}{{ slots.slow }}"}}
    """).run(model="echo")
    critical = {
        each["node"] for each in ctxflow.Runs().show("last")["timeline"] if each["critical"]
    }
    assert critical >= {"slots.slow", "steps.s", "output"}
