"""Tests `recall`, `notes`, and `knowledge` with a query."""

import json
from datetime import UTC, datetime, timedelta

import pytest

import ctxflow
from ctxflow.search import ranking
from ctxflow.testing import call_producer
from ctxflow_plugins.knowledge import knowledge
from ctxflow_plugins.recall import recall
from support.conversations import store, turn
from support.model_server import error, raw

pytestmark = pytest.mark.usefixtures("each_store")


def store_apart(*texts, days_ago=None):
    """Store each text as a turn in a session of its own."""
    times = [datetime.now(UTC).astimezone() - timedelta(n) for n in days_ago or [0] * len(texts)]
    ctxflow.UserContext().import_(
        [turn(n, text, times[n].isoformat(), f"s{n}") for n, text in enumerate(texts)]
    )


def found(query, **arguments):
    return [hit["text"] for hit in call_producer(recall, {"query": query, **arguments}).value.hits]


def test_hits_are_dated_text_with_their_data():
    store("I painted the fence last week.", session="old")
    value = call_producer(recall, {"query": "painting"}).value
    assert value == (
        "[2026-03-02] user: I painted the fence last week. (last week = 2026-02-23 to 2026-03-01)"
    )
    (hit,) = value.hits
    assert (hit["id"], hit["at"], hit["score"] > 0) == ("0", "2026-03-02T09:00:00+00:00", True)


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("花生", "我对花生过敏"),
        ("我不能吃什么？过敏", "我对花生过敏"),
        ("猫", "我家的猫叫豆豆"),
        ("ＩＰＨＯＮＥ", "昨天买了iPhone手机"),
        ("kayak2", "I bought a kayak"),
        ("what did I buy", "I bought a kayak"),
        ("cafe", "Meet me at the café"),
        ('kayak" OR NEAR(* -', "I bought a kayak"),
    ],
)
def test_keywords_find_the_turn(query, text):
    store_apart(
        *("我对花生过敏", "花店明天开门", "我家的猫叫豆豆", "昨天买了iPhone手机"),
        *("I bought a kayak", "Meet me at the café"),
    )
    assert found(query)[0] == text


@pytest.mark.parametrize("query", ["zebra", "", None, "?!", "the of"])
def test_nothing_relevant_is_nothing(query):
    store_apart("I bought a kayak")
    assert found(query) == []


def test_an_answer_is_found_by_the_words_of_its_question():
    store("What is your dog called?", "Biscuit", *["Something else entirely."] * 6)
    assert "Biscuit" in found("dog", k=2)


@pytest.mark.parametrize("query", ["what did I cook last week?", "我上周 cook 了什么"])
def test_a_time_in_the_query_is_matched_with_each_turns_date(query):
    store_apart("I cooked soup", "I cooked rice", "I cooked fish", days_ago=[60, 7, 0])
    assert found(query)[0] == "I cooked rice"


def test_the_characters_of_a_time_are_not_keywords():
    store_apart("我去上海出差了", "买了一台打印机", days_ago=[90, 7])
    assert found("上周") == ["买了一台打印机"]


def test_a_time_in_a_turn_counts_from_when_it_was_said():
    ctxflow.UserContext().import_(
        [
            turn(1, "I went hiking last month", "2025-06-20", "a"),
            turn(2, "I went hiking last month", "2025-09-20", "b"),
        ]
    )
    assert call_producer(recall, {"query": "hiking in May 2025"}).value.hits[0]["id"] == "1"


def test_of_two_alike_the_recent_one_is_first():
    store_apart("my code is 111", "my code is 222", "my code is 333", days_ago=[300, 1, 90])
    assert found("code") == ["my code is 222", "my code is 333", "my code is 111"]


def test_a_long_turn_prints_as_the_passage_that_matters():
    store("Filler comes first. " * 200 + "The gate code is 4471. " + "More filler. " * 200)
    value = call_producer(recall, {"query": "gate code"}).value
    assert ("4471" in value, len(value) < 1000, len(value.hits[0]["text"]) > 6000) == (True,) * 3


@pytest.fixture
def embedder(server, monkeypatch):
    """A scripted embedder that gives puppies and dogs one vector, and everything else another."""

    def embed(handler):
        texts = server.requests[-1].body["input"]
        vectors = [[1, 0] if "dog" in text or "puppy" in text else [0, 1] for text in texts]
        data = [{"object": "embedding", "index": n, "embedding": v} for n, v in enumerate(vectors)]
        body = {"data": data, "model": "e", "usage": {"prompt_tokens": 1, "total_tokens": 1}}
        raw(json.dumps(body).encode(), headers={"Content-Type": "application/json"})(handler)

    server.script = [embed]
    monkeypatch.setenv("OPENAI_API_BASE", server.url)
    monkeypatch.setenv("CTXFLOW_EMBEDDING_MODEL", "openai/e")
    return server


def test_embeddings_through_litellm_find_what_keywords_miss_and_are_made_once(embedder):
    store_apart("We adopted a puppy", "Taxes are due")
    assert found("dog", embeddings=False) == []
    assert found("dog") == ["We adopted a puppy"]
    assert [len(request.body["input"]) for request in embedder.requests] == [2, 1]


def test_among_very_many_vectors_the_nearest_is_still_found(embedder, monkeypatch):
    monkeypatch.setattr(ranking, "_MAX_COMPARED", 20)
    monkeypatch.setattr(ranking, "_SHORTLIST", 8)
    store_apart(*(f"Tax form {n} is due" for n in range(33)), "A puppy", "More tax")
    assert found("dog") == ["A puppy"]


def test_turns_that_arrive_one_by_one_are_neighbours_in_order_of_time():
    texts = {1: "What is your dog called?", 9: "Hm.", 8: "So.", 7: "Ah.", 6: "Oh.", 2: "Biscuit"}
    for minute, text in texts.items():
        ctxflow.UserContext().import_([turn(minute, text, f"2026-03-02T09:0{minute}:00Z")])
        store("Elsewhere.", session=f"other{minute}")
        hits = found("dog", k=2)
    assert sorted(hits) == ["Biscuit", "What is your dog called?"]


def test_a_failing_embedder_leaves_keywords_and_says_so(embedder):
    embedder.script = [error(500)]
    store_apart("We adopted a puppy")
    called = call_producer(recall, {"query": "puppy"})
    assert len(called.value.hits) == 1
    assert called.warnings[0].startswith("going by keywords alone: ")


def test_knowledge_with_a_query_gives_the_best_documents_and_passages(write):
    write("docs/a.md", "# Shipping\nParcels leave on Mondays.")
    write("docs/b.md", "# 退货\n三十天内可以退货。")
    write("docs/c.md", "# Manual\n" + "Filler here. " * 900 + "Descale monthly. " + "End. " * 900)
    write("docs/d.md", "---\nstatus: draft\n---\nParcels never leave.")

    def ask(query):
        return call_producer(knowledge, {"path": "docs", "query": query, "k": 2}).value

    assert ask("when do parcels leave") == "## Shipping\nParcels leave on Mondays."
    assert ask("怎么退货") == "## 退货\n三十天内可以退货。"
    assert "Descale monthly." in ask("descaling")
    assert len(ask("descaling")) < 4500


@pytest.mark.parametrize(
    ("publish", "reader", "names", "sees"),
    [
        ("plan", "writer", {"session": "other"}, True),
        ("plan", "other", {"session": "s"}, False),
        ("{name: plan, visibility: public}", "other", {}, True),
        ("{name: plan, visibility: public}", "writer", {"user": "u2"}, False),
        ("{name: plan, scope: session}", "writer", {"session": "s"}, True),
        ("{name: plan, scope: session}", "writer", {"session": "other"}, False),
    ],
)
def test_who_sees_the_latest_value_of_a_note(load, publish, reader, names, sees):
    writer = load(f"""
        name: writer
        inputs: {{q: {{type: string}}}}
        steps: {{s: {{prompt: "{{{{ inputs.q }}}}", publish: {publish}}}}}
    """)
    for words in ("old", "新"):
        writer.run({"q": words}, model="echo", session="s")
    writer.run({"q": "rehearsed"}, model="echo", session="s", dry_run=True)
    flow = load(f"""
        name: {reader}
        slots: {{all: {{use: notes}}, one: {{use: notes, with: {{name: plan}}}}}}
        output: {{all: "{{{{ slots.all }}}}", one: "{{{{ slots.one }}}}"}}
    """)
    expected = {"all": "plan: 新", "one": "新"} if sees else {"all": "", "one": None}
    assert flow.run(**names).output == expected


def test_anothers_public_note_does_not_hide_a_private_one(load):
    own = load("""
        name: own
        slots: {n: {use: notes, with: {name: plan}}}
        steps: {s: {prompt: "mine{{ slots.n }}", publish: plan}}
    """)
    own.run(model="echo")
    load("slots: {s: {value: theirs, publish: {name: plan, visibility: public}}}\noutput: x").run()
    assert own.run(model="echo").output == "minemine"
