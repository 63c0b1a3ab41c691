"""Cutting slots to their `max_tokens`, and prompts to their window."""

import csv
import io

import pytest

import ctxflow
from ctxflow.models.resolver import Model
from ctxflow.models.windows import count_tokens, window_of
from support.conversations import sent, store
from support.scripted_models import ScriptedReplies


def tokens(text):
    return count_tokens(Model("echo"), text)


def words(word, count):
    return " ".join([word] * count)


def test_tokens_are_counted_by_the_models_tokenizer():
    text = "我对花生过敏，请不要推荐含花生的菜。"
    counts = [count_tokens(Model(name), text) for name in ("openai/gpt-4", "openai/gpt-4o")]
    assert len(text.encode()) > counts[0] > counts[1] > 8
    assert tokens("hello world <|endoftext|>") > 3


@pytest.mark.parametrize(
    ("model", "own", "room"),
    [
        (Model("openai/gpt-4o-mini"), None, 128_000 - 1024),
        (Model("gpt-4o-mini", parameters={"max_output_tokens": 4000}), None, 124_000),
        (Model("openai/gpt-4o-mini", window=8000), None, 8000 - 1024),
        (Model("openai/gpt-4o-mini", window=8000), 400, 300),
    ],
)
def test_the_window_less_room_for_the_reply(model, own, room):
    assert window_of(model, own).prompt == room


@pytest.mark.parametrize("sentence", ["The printer jams twice a day. ", "打印机每天卡纸两次。"])
def test_a_cap_counts_tokens_and_cuts_between_sentences(load, sentence):
    flow = load("""
        inputs: {text: {type: string}}
        slots: {s: {value: "{{ inputs.text }}", max_tokens: 100}}
        output: "{{ slots.s }}"
    """)
    result = flow.run({"text": sentence * 60}, model="echo")
    assert 100 - tokens(sentence) <= tokens(result.output) <= 100
    assert result.output.endswith(sentence.strip())
    cut = result.to_dict()["slots"]["s"]["cuts"]["s"]
    assert (cut["tokens_before"], cut["tokens_after"]) == (
        tokens(sentence * 60),
        tokens(result.output),
    )
    assert "slot `s` was cut from" in result.to_dict()["notices"][0]


@pytest.mark.parametrize("cache", ["", "cache: true"])
def test_a_table_keeps_its_header_and_whole_rows_and_its_fields_follow(load, write, cache):
    write("t.csv", "id,note\n" + "".join(f'{n},"two\nlines, {n}"\n' for n in range(200)))
    flow = load(f"""
        slots: {{t: {{use: csv, with: {{file: t.csv}}, max_tokens: 80, {cache}}}}}
        output: {{text: "{{{{ slots.t }}}}", rows: "{{{{ slots.t.rows }}}}"}}
    """)
    for _ in range(2):
        result = flow.run(model="echo")
        rows = result.output["rows"]
        assert list(csv.DictReader(io.StringIO(result.output["text"]))) == rows
        assert rows == [{"id": str(n), "note": f"two\nlines, {n}"} for n in range(len(rows))]
        assert f"it keeps {len(rows)} of 200 rows" in result.to_dict()["notices"][0]
        assert len(rows) > 3


def test_documents_are_dropped_whole(load, write):
    for name in "abc":
        write(f"docs/{name}.md", words(name, 40))
    flow = load("""
        slots: {d: {use: knowledge, with: {path: docs}, max_tokens: 110}}
        output: "{{ slots.d }}"
    """)
    assert flow.run(model="echo").output == f"## a\n{words('a', 40)}\n\n## b\n{words('b', 40)}"


CROWDED = """
slots:
  must: {{value: "{{{{ 'must ' * {must} }}}}"}}
  low: {{value: "{{{{ 'low ' * 100 }}}}", required: false, priority: -1, default: (none)}}
  high: {{value: "{{{{ 'high ' * 100 }}}}", required: false, priority: 5}}
steps:
  answer:
    model: test/m
    window: {window}
    max_output_tokens: 50
    prompt: "{{{{ slots.high }}}}{{{{ slots.must }}}}{{{{ slots.low }}}}"
  roomy: {{model: test/m, prompt: "{{{{ slots.low }}}}"}}
"""


@pytest.mark.parametrize(
    ("window", "low", "high", "statuses"),
    [
        (1000, range(100, 101), range(100, 101), ("filled", "filled")),
        (310, range(40, 60), range(100, 101), ("filled", "filled")),
        (210, range(1), range(40, 60), ("dropped", "filled")),
    ],
)
def test_optional_slots_are_cut_from_the_lowest_priority_up(load, window, low, high, statuses):
    flow = load(CROWDED.format(must=100, window=window))
    ScriptedReplies()
    result = flow.run()
    ((_, prompt),), report = sent(result), result.to_dict()
    assert tokens(prompt) <= window - 50
    assert prompt.count("must") == 100
    assert (prompt.count("low") in low, prompt.count("high") in high) == (True, True)
    found = report["steps"]["answer"]["slots"]
    assert (found["low"], found["high"]) == statuses
    cut = {name for name in ("low", "high") if prompt.count(name) < 100}
    assert set(report["steps"]["answer"].get("cuts", ())) == cut
    assert len(report["notices"]) == len(cut)
    assert sent(result, "roomy")[0][1].count("low") == 100


def test_a_prompt_that_cannot_fit_fails_before_the_call_with_its_sizes(load):
    flow = load(CROWDED.format(must=500, window=300).split("  roomy")[0])
    models = ScriptedReplies()
    lines = [" ".join(line.split()) for line in flow.run().error.splitlines()]
    assert "there is room for 250: the window for test/m is 300, less 50 for the reply" in lines[0]
    assert lines[2] == "501 slot `must`"
    assert any(line.startswith("0 slot `high`, left out") for line in lines)
    assert models.calls == []


@pytest.mark.parametrize("read", ["slots.h", "slots.plain"])
def test_an_optional_history_loses_its_oldest_turns_whole(load, read):
    store(*(f"message {n} {words('x', 20)}" for n in range(20)))
    flow = load(f"""
        slots:
          h: {{use: history, required: false, wait: 60s}}
          plain: {{value: "{{{{ slots.h.messages }}}}", required: false, wait: 60s}}
        steps: {{answer: {{history: {read}, prompt: Q, window: 200}}}}
    """)
    kept = [text.split()[1] for _, text in sent(flow.run(model="echo", session="s"))[:-1]]
    assert kept == ["16", "17", "18", "19"]


def test_a_mapping_keeps_its_keys_and_a_list_its_beginning(load):
    @ctxflow.producer
    def order():
        return {"id": 7, "lines": list(range(1000))}

    flow = load("slots: {o: {use: order, max_tokens: 50}}\noutput: '{{ slots.o }}'")
    output = flow.run(model="echo").output
    assert output == {"id": 7, "lines": list(range(len(output["lines"])))}
    assert 5 < len(output["lines"]) < 25
