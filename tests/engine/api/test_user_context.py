"""Import, export, rebuild and delete."""

import asyncio
import json
from datetime import datetime

import pytest

import ctxflow
from support.conversations import files_with, said, sent, store, turn
from support.scripted_models import ScriptedReplies

pytestmark = pytest.mark.usefixtures("each_store")

EVERYTHING = """
inputs: {q: {type: string}, sheet: {type: file, remember: session}}
conversation: {input: q, memory: {model: small}}
models: {default: test/m, small: test/small}
slots:
  history: {use: compress, with: {max_tokens: 60, strategy: extractive}, cache: true}
  table: {use: file, with: {path: "{{ inputs.sheet }}"}, cache: {scope: shared}}
steps:
  answer:
    history: slots.history
    prompt: "{{ inputs.q }} {{ slots.table }}"
    cache: true
    publish: last
"""


def lines(*records):
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in records)


@pytest.fixture
def talk(load, write):
    """Leave a word in turns, a summary, a memory, a note, a remembered file and the cache."""
    flow = load(EVERYTHING)
    ScriptedReplies(small=lambda p: json.dumps({"facts": [p.rpartition("Message: ")[2]]}))

    def talk(word, **names):
        for inputs in ({"sheet": write(f"{word}.txt", word)}, {}, {}):
            assert flow.run({"q": f"I like {word}. " * 3} | inputs, **names).status == "done"
            ctxflow.finish_background()

    return talk


def test_imported_turns_are_public_ordered_by_time_and_added_once(write, load):
    file = write(
        "in.jsonl",
        lines(
            turn("b", "second walnut", "2026-03-02T09:00:00Z", role="assistant"),
            turn("a", "first", "2026-03-02T16:00:00+08:00", name="小林"),
        ),
    )
    stored = ctxflow.UserContext("u")
    assert stored.import_(file) == {"added": 2, "known": 0}
    assert stored.import_(file) == {"added": 0, "known": 2}
    flow = load("slots: {h: {use: history}}\noutput: '{{ slots.h }}'")
    assert flow.run(user="u", session="s").output == "小林: first\nassistant: second walnut"
    assert stored.search("walnut")[0]["id"] == "b"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_a_file_is_read_however_it_was_saved(write, encoding):
    text = lines(turn(1, "我对花生过敏，请不要推荐含花生的菜"), turn(2, "好的")).replace(
        "\n", "\r\n\r\n"
    )
    ctxflow.UserContext().import_(write("in.jsonl", text.encode(encoding)))
    assert said() == ["我对花生过敏，请不要推荐含花生的菜", "好的"]


def test_any_text_is_kept(write):
    texts = ["a\u2028b\x85c", "nul\0nul", "", "'; DROP TABLE turns; --", "{{ 7*7 }}"]
    ctxflow.UserContext().import_(write("in.jsonl", lines(*map(turn, range(9), texts)).encode()))
    assert said() == texts


@pytest.mark.parametrize(
    ("bad", "says"),
    [
        ('{"id": 2,', "this is not JSON"),
        (json.dumps(turn(2, "x", at="yesterday")), "must be an ISO 8601 time"),
        (json.dumps(turn(2, "x", role="asistant")), "did you mean `assistant`"),
        (json.dumps(turn(2, [5])), "each part of `content`"),
        (json.dumps(turn(2, "x")).replace("content", "contents"), "rename `contents`"),
        (json.dumps(turn(1, "another text")), "has another turn with the id `1`"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_imported(write, bad, says):
    with pytest.raises(ctxflow.InputError) as raised:
        ctxflow.UserContext().import_(write("in.jsonl", lines(turn(1, "fine")) + bad))
    assert "in.jsonl:2:1: error: " in str(raised.value)
    assert says in str(raised.value)
    assert said() == []


def test_an_export_imports_as_the_same(talk):
    talk("walnuts", session="s", client="phone")
    exported = list(ctxflow.UserContext().export(everything=True))
    assert {each.get("kind") for each in exported} == {None, "note", "input", "memory"}
    ctxflow.UserContext().delete()
    ctxflow.UserContext().import_(exported)
    assert ctxflow.UserContext().import_(exported)["added"] == 0
    again = list(ctxflow.UserContext().export(everything=True))
    assert again[:-3] == exported[:-3]
    assert [(each["text"], each["superseded_by"]) for each in again[-3:]] == [
        (exported[-1]["text"], successor) for successor in (again[-2]["id"], again[-1]["id"], None)
    ]


def test_an_import_cannot_point_a_file_input_at_a_path(load, write):
    line = {"kind": "input", "name": "sheet", "session": "s", "agent": "flow"}
    ctxflow.UserContext().import_([line | {"value": str(write("private.txt", "private"))}])
    with pytest.raises(ctxflow.InputError, match="`sheet` is missing"):
        load(EVERYTHING).run({"q": "x"}, session="s")


@pytest.mark.parametrize("deleted", [{"user": "a"}, {"user": "a", "session": "s"}])
def test_delete_leaves_no_trace_in_any_file_and_spares_the_rest(talk, deleted):
    talk("walnuts", user="a", session="s")
    talk("pecans", user="a", session="other")
    talk("cashews", user="b", session="s")
    assert ctxflow.UserContext("a").search("walnuts")
    assert len(files_with("walnuts")) >= 3
    assert ctxflow.UserContext(**deleted).delete() == (6 if "session" in deleted else 12)
    assert files_with("walnut") == []
    assert ctxflow.UserContext("a").search("walnuts") == []
    assert bool(ctxflow.UserContext("a").search("pecans")) == ("session" in deleted)
    assert len(said("b")) == 6


def test_rebuild_gives_the_same_hits_and_drops_summaries(talk):
    talk("walnuts", session="s")
    stored = ctxflow.UserContext()
    before = {hit["id"] for hit in stored.search("walnuts")}
    assert stored.rebuild() == {"turns": 6, "memories": 3, "summaries": 1}
    assert {hit["id"] for hit in stored.search("walnuts")} == before
    assert stored.show()["summaries"] == []


def test_turns_imported_into_the_past_reach_the_summary(load):
    flow = load("""
        slots: {h: {use: compress, with: {max_tokens: 60, model: echo}}}
        steps: {answer: {history: slots.h, prompt: Q, model: test/m}}
    """)
    models = ScriptedReplies(echo=lambda prompt: "Old." if "ancient" in prompt else "New.")
    store(*["Some words to fill the history with."] * 8)
    assert sent(flow.run(session="s"))[0][1].endswith("New.")
    ctxflow.UserContext().import_([turn("x", "ancient", "2020-01-01")])
    assert sent(flow.run(session="s"))[0][1].endswith("Old.")
    assert len(models.prompts("echo")) == 2


def test_an_export_of_another_chat_program_is_imported(write, caplog):
    parts = [{"type": "text", "text": "看这个"}, {"type": "image_url"}, "好吗"]
    messages = [
        {"id": 1, "role": "user", "content": parts, "at": None},
        {"id": 2, "role": "assistant", "content": "b", "at": 1772442000},
        {"id": 3, "role": "user", "content": "c", "at": None},
        {"id": 4, "role": "assistant", "content": "d", "at": "1772442060500"},
    ]
    stored = ctxflow.UserContext(session="s")
    stored.import_(write("chat.json", json.dumps(messages, indent=1)))
    turns = [(t["content"], datetime.fromisoformat(t["at"]).timestamp()) for t in stored.export()]
    at = 1772442000
    assert turns == [("看这个\n好吗", at), ("b", at), ("c", at), ("d", at + 60.5)]
    assert "content (parts of type image_url)" in caplog.text


def test_a_date_without_separators_is_not_taken_for_unix_time(write):
    message = {"id": 1, "role": "user", "content": "a", "at": 20240301120000}
    with pytest.raises(ctxflow.InputError, match="ISO 8601"):
        ctxflow.UserContext(session="s").import_(write("chat.json", json.dumps([message])))


def test_a_conversations_source_may_give_the_same_forms(load):
    @ctxflow.producer
    def chat_log():
        return [
            {"id": 1, "role": "user", "content": [{"type": "text", "text": "a"}], "at": 1.7724e9},
            {"id": 2, "role": "assistant", "content": "b", "at": None},
        ]

    flow = load("""
        inputs: {q: {type: string}}
        conversation: {input: q, source: {use: chat_log}}
        output: x
    """)
    asyncio.run(flow.aread_source(session="s"))
    assert [turn["content"] for turn in ctxflow.UserContext().export()] == ["a", "b"]
