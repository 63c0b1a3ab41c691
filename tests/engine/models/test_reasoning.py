"""Reasoning stays apart from the answer."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ctxflow
from ctxflow import events
from ctxflow.data.reasoning import ThinkSplitter, split_reasoning
from support.model_server import calling, reply

TEXTS = [
    ("<think>a < b</think>\n\nYes.", "a < b", "Yes."),
    ("\n<think>想</think> 好", "想", "好"),
    ("<thinking>a prompt asked</thinking> 好", "", "<thinking>a prompt asked</thinking> 好"),
    ("<think></think>Yes", "", "Yes"),
    ("<think>never closed </thi", "never closed </thi", ""),
    ("<think>a</think>b <think>c</think>", "a", "b <think>c</think>"),
    ("  <table> is a tag", "", "  <table> is a tag"),
    ("Write <think> and </think>.", "", "Write <think> and </think>."),
    ("<thi", "", "<thi"),
]


@pytest.mark.parametrize(("text", "reasoning", "answer"), TEXTS)
@given(cuts=st.lists(st.integers(0, 40)))
def test_a_think_block_is_found_wherever_the_chunks_end(text, reasoning, answer, cuts):
    said, thought, ends = [], [], sorted(cuts)
    splitter = ThinkSplitter(said.append, thought.append)
    for start, end in zip([0, *ends], [*ends, None], strict=True):
        splitter.feed(text[start:end])
    splitter.flush()
    assert ("".join(thought), "".join(said)) == split_reasoning(text) == (reasoning, answer)


def test_a_closing_tag_alone_ends_reasoning_unless_it_is_quoted():
    assert split_reasoning("Let me see.\n</think>\n\nYes.") == ("Let me see.", "Yes.")
    for quoted in ("```\n</think>\n```", "Like so:\n<think>\nx\n</think>\ndone"):
        assert split_reasoning(quoted) == ("", quoted)


THINKS = {
    "field": reply({"reasoning_content": "zebras"}, "Yes."),
    "other field": reply({"reasoning": "zebras"}, "Yes."),
    "blocks": reply({"content": [{"type": "thinking", "thinking": [{"text": "zebras"}]}]}, "Yes."),
    "tags": reply("<th", "ink>zeb", "ras</th", "ink>\n", "\nYes."),
}


@pytest.mark.parametrize("form", THINKS)
def test_reasoning_is_a_field_and_an_event_and_is_never_saved(load, model, form):
    model.script, seen = [THINKS[form]], []
    flow = load("""
        inputs: {m: {type: string}}
        conversation: {input: m, output: text}
        steps: {s: {prompt: "{{ inputs.m }}", cache: true}}
        output: {text: "{{ steps.s.text }}", why: "{{ steps.s.reasoning }}"}
    """)
    first = flow.run({"m": "hi"}, session="a", on_event=seen.append)
    cached, replayed = flow.run({"m": "hi"}, session="a"), flow.run(replay=first.run_id)
    assert first.output == cached.output == replayed.output == {"text": "Yes.", "why": "zebras"}
    assert (first.to_dict()["steps"]["s"]["reasoning"], len(model.requests)) == ("zebras", 1)
    for kind, text in ((events.ReasoningStreamed, "zebras"), (events.TextStreamed, "Yes.")):
        assert "".join(each.text for each in seen if isinstance(each, kind)) == text
    assert "zebras" not in str(list(ctxflow.UserContext().export()))


def test_a_step_has_the_reasoning_of_all_its_rounds_or_an_empty_text(load, model):
    rounds = calling(("list_files", {}), saying=[{"reasoning_content": "Look."}]), THINKS["field"]
    model.script = [*rounds, reply("plain")]
    flow = load("""
        steps: {a: {prompt: x, tools: [list_files]}, b: {prompt: "{{ steps.a }}"}}
        output: {a: "{{ steps.a.reasoning }}", b: "{{ steps.b.reasoning }}"}
    """)
    assert flow.run().output == {"a": "Look.\n\nzebras", "b": ""}


def test_checks_and_plugins_see_only_the_answer(load, model):
    @ctxflow.producer
    async def asks(context: ctxflow.RunContext):
        return await context.complete("x")

    model.script = [reply('<think>Maybe {"a": "a longer draft"}?</think>\n{"a": "是"}')]
    flow = load("""
        slots: {p: {use: asks}}
        steps: {s: {prompt: x, schema: {type: object}, checks: [{regex: '^\\{'}], repairs: 0}}
        output: {plugin: "{{ slots.p }}", step: "{{ steps.s.data.a }}"}
    """)
    assert flow.run().output == {"plugin": '{"a": "是"}', "step": "是"}


def test_a_thinking_block_stays_in_the_text_but_is_not_checked(ask):
    text = '<thinking>Maybe {"a": "a longer draft"}?</thinking>{"a": "b"}'
    step = ask(reply(text), step="schema: {type: object}")["steps"]["s"]
    assert (step["text"], step["data"]) == (text, {"a": "b"})


def test_a_reply_that_ends_inside_its_think_block_is_retried(ask):
    assert ask(reply("<think>still going"), reply("Yes."))["output"] == "Yes."


def test_a_secret_in_reasoning_is_masked(load, model, monkeypatch):
    monkeypatch.setenv("WORD", "open-sesame")
    model.script, seen = [reply({"reasoning": "open-"}, {"reasoning": "sesame"}, "ok")], []
    report = load("secrets: [WORD]\nsteps: {s: {prompt: x}}").run(on_event=seen.append).to_dict()
    assert (report["steps"]["s"]["reasoning"], "sesame" in repr(seen)) == ("***", False)


def test_a_callers_own_reply_loses_its_think_block(load):
    async def main():
        run = await load("steps: {s: {prompt: x}}").astart(outside_steps=True, model="echo")
        await run.messages("s")
        await run.reply("s", "<think>hm</think>Yes.")
        return (await run.result()).output

    assert asyncio.run(main()) == "Yes."
