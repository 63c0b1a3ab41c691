from datetime import date

import pytest

import ctxflow
from support.command import ROOT
from support.conversations import sent, store
from support.scripted_models import ScriptedReplies

MODELS = {"default": "test/m", "small": "test/small"}


@pytest.fixture
def flow():
    return ctxflow.load(ROOT / "flows/assistant.yaml")


def ask(flow, message):
    return flow.run({"message": message}, model=MODELS, session="now", prepare=False)


def test_the_first_message_goes_as_it_is(flow):
    ScriptedReplies()
    result = ask(flow, "Hello")
    assert sent(result)[1:] == [("user", "Hello")]
    assert (result.to_dict()["notices"], flow.warnings) == ([], ())


def test_the_second_one_is_recalled_through_the_rewritten_query(flow):
    store("My sister lives in Porto.", session="old")
    models = ScriptedReplies(m=lambda p: "Lisbon or Porto.", small=lambda p: "Porto?")
    ask(flow, "Name two cities.")
    messages = sent(ask(flow, "What about the second one?"))
    assert "assistant: Lisbon or Porto.\n" in models.prompts("small")[0]
    assert messages[1:3] == [("user", "Name two cities."), ("assistant", "Lisbon or Porto.")]
    assert f"(today is {date.today()})" in messages[3][1]
    assert "[2026-03-02] user: My sister lives in Porto.\n" in messages[3][1]
    assert messages[3][1].endswith("\n\nWhat about the second one?")


def test_a_failed_rewrite_leaves_recall_the_message_itself(flow):
    def refuse(prompt):
        raise ctxflow.ModelError("scripted fault")

    store("My sister lives in Porto.", session="old")
    ScriptedReplies(small=refuse)
    ask(flow, "Hello")
    assert "lives in Porto" in sent(ask(flow, "Where is my sister?"))[-1][1]
