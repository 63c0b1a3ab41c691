import json
from datetime import date

import pytest

import ctxflow
from support.command import ROOT
from support.conversations import sent
from support.scripted_models import ScriptedReplies

AGENTS = ("billing", "technical", "general")


@pytest.fixture
def say():
    """Send a message, and return the agent that answered and the result. Models are scripted."""
    flow = ctxflow.load(ROOT / "flows/router.yaml")
    models = ScriptedReplies()

    def say(message, intent, *, hand_back=False, session="s"):
        models.replies["small"] = lambda prompt: json.dumps({"intent": intent})
        models.replies["m"] = lambda p: json.dumps({"reply": f"re: {p}", "hand_back": hand_back})
        picked = {"default": "test/m", "small": "test/small"}
        result = flow.run({"message": message}, model=picked, user="u1", session=session)
        assert result.output == f"re: {message}", result.error
        (agent,) = (a for a in AGENTS if result.to_dict()["steps"][a]["status"] == "done")
        return agent, result

    return say


def test_a_session_stays_with_its_agent_until_the_intent_changes_or_it_hands_back(say):
    assert say("a refund", "billing")[0] == "billing"
    assert say("yes", "same")[0] == "billing"
    assert say("yes", "same", session="other")[0] == "general"
    assert say("hm", "not an intent")[0] == "billing"
    assert say("it crashes", "technical")[0] == "technical"
    assert say("fixed", "same", hand_back=True)[0] == "technical"
    assert say("bye", "same")[0] == "general"


def test_each_agent_has_its_own_prompt_and_sees_only_its_own_turns(say):
    say("a refund", "billing")
    say("it crashes", "technical")
    _, result = say("the refund?", "billing")
    system, *rest = sent(result, "billing/answer")
    assert system[1].split("\n\nReply with JSON alone.")[0] == (
        "You are the billing agent. You handle invoices, payments and refunds. "
        f"Never ask for a card number.\nToday is {date.today()}. "
        "Answer briefly, in the user's language, as `reply`.\n"
        "Set `hand_back` to true only if the matter is settled, or is not yours."
    )
    assert rest == [("user", "a refund"), ("assistant", "re: a refund"), ("user", "the refund?")]
    assert sent(result, "classify")[1][1] == (
        "Choose the intent of the user's message:\n"
        "- billing: invoices, payments, charges, refunds and plans\n"
        "- technical: errors, crashes, set-up and how to use the product\n"
        "- general: anything else\n"
        "- same: it carries on the talk with technical, as an answer or a follow-up does\n\n"
        "Recent messages:\nuser: a refund\nassistant: re: a refund\n"
        "user: it crashes\nassistant: re: it crashes\n\nMessage: the refund?"
    )
    last = list(ctxflow.UserContext("u1", "s").export())[-4:]
    assert [each["agent"] for each in last] == ["router-billing"] * 2 + ["router"] * 2
    assert all(each["id"].startswith(result.run_id) for each in last)
