"""The background jobs that a saved turn causes."""

import asyncio
import json
import threading

import pytest

import ctxflow
from support.command import wait_until
from support.conversations import files_with, sent, store
from support.scripted_models import ScriptedReplies

pytestmark = pytest.mark.usefixtures("each_store")

COMPRESSING = """
inputs: {q: {type: string}}
conversation: {input: q}
models: {default: test/m, small: test/small}
slots: {history: {use: compress, with: {max_tokens: 200, model: small}}}
steps: {answer: {history: slots.history, prompt: "{{ inputs.q }}"}}
"""
REMEMBERING = """
inputs: {q: {type: string}}
conversation: {input: q, memory: {model: small}}
models: {default: test/m, small: test/small}
slots: {found: {use: recall, with: {query: "{{ inputs.q }}"}}}
steps: {answer: {prompt: "{{ slots.found }}."}}
"""
LONG = "This sentence is here to fill the history. " * 12


class Gate:
    """A scripted reply that waits to be let through."""

    def __init__(self, reply):
        self.reply, self.reached, self.open = reply, threading.Event(), threading.Event()

    async def __call__(self, prompt):
        self.reached.set()
        await asyncio.to_thread(self.open.wait, 60)
        return self.reply


def facts(*items):
    return json.dumps({"facts": [{"text": i} if isinstance(i, str) else i for i in items]})


def shown(key):
    return ctxflow.UserContext().show()[key]


def test_compression_follows_the_answer_and_the_next_question_joins_it(load):
    flow, gate = load(COMPRESSING), Gate("The gist.")
    models = ScriptedReplies(small=gate)
    assert flow.run({"q": LONG}, session="s").status == "done"
    assert gate.reached.wait(60)

    def let_through(event):
        if isinstance(event, ctxflow.events.ProducerCalled):
            threading.Timer(0.2, gate.open.set).start()

    result = flow.run({"q": "next"}, session="s", on_event=let_through)
    ctxflow.finish_background()
    assert sent(result)[0] == ("user", "Summary of the earlier conversation:\nThe gist.")
    assert len(models.prompts("small")) == 1
    assert shown("jobs") == []


def test_queued_work_waits_for_another_process_and_is_then_not_redone(load):
    flow = load(COMPRESSING)
    first = ScriptedReplies()
    flow.run({"q": LONG}, session="s", prepare=False)
    assert ([job["kind"] for job in shown("jobs")], first.prompts("small")) == (["slots"], [])
    again = load(COMPRESSING)
    second = ScriptedReplies(small=lambda prompt: "The gist.")
    again.prepare()
    assert (shown("jobs"), len(second.prompts("small"))) == ([], 1)
    assert "The gist." in sent(flow.run({"q": "x"}, session="s", prepare=False))[0][1]
    assert first.prompts("small") == []


def test_only_slots_that_would_be_kept_and_need_no_question_are_prepared(load):
    calls = []

    @ctxflow.producer
    def note(name: str, about=None):
        calls.append(name)
        return name

    flow = load("""
        inputs: {q: {type: string}}
        conversation: {input: q}
        slots:
          history: {use: history}
          plain: {use: note, with: {name: plain}}
          asked: {use: note, with: {name: asked, about: "{{ inputs.q }}"}, cache: {ttl: 1h}}
          derived: {use: note, with: {name: derived, about: "{{ slots.history }}"}, cache: true}
        output: "{{ slots.plain }} {{ slots.asked }} {{ slots.derived }}"
    """)
    flow.run({"q": "one"}, session="s", prepare=False)
    calls.clear()
    flow.prepare()
    assert calls == ["derived"]
    assert flow.run({"q": "two"}, session="s", prepare=False).to_dict()["slots"]["derived"][
        "cached"
    ]


def test_background_work_is_preempted_by_a_question_at_a_busy_model(load):
    flow = load(REMEMBERING.replace("test/m, small: test/small", "{model: test/m, concurrency: 1}")
                .replace("{model: small}", "true"))  # fmt: skip
    gate = Gate(facts("The user keeps bees."))
    ScriptedReplies(m=lambda prompt: gate(prompt) if "Known facts" in prompt else "ok")
    flow.run({"q": "I keep bees"}, session="s")
    assert gate.reached.wait(60)
    assert flow.run({"q": "hello"}).output == "ok"
    assert shown("memories") == []
    gate.open.set()
    ctxflow.finish_background()
    assert [each["text"] for each in shown("memories")] == ["The user keeps bees."]


def test_a_new_fact_supersedes_an_old_one_which_stays_on_record(load):
    flow = load(REMEMBERING)
    replies = [
        facts("The user lives in Oslo.", "The user has a cat called Miso."),
        "<think>{}</think>```json\n"
        + facts({"text": "The user lives in Lima.", "replaces": [1], "related": ["2", 9]}),
    ]
    models = ScriptedReplies(m=lambda prompt: "ok", small=lambda prompt: replies.pop(0))
    for words in ("I live in Oslo with my cat Miso", "I moved to Lima"):
        flow.run({"q": words}, session=words)
        ctxflow.finish_background()
    assert "1. The user lives in Oslo.\n2. The user has a cat" in models.prompts("small")[1]
    oslo, cat, lima = shown("memories")
    assert (oslo["superseded_by"], lima["related"]) == (lima["id"], [cat["id"]])

    def recalled(query):
        return [h["text"] for h in ctxflow.UserContext().search(query) if h["kind"] == "memory"]

    assert recalled("where do I live") == [lima["text"], cat["text"]]
    ctxflow.UserContext(session="I moved to Lima").delete()
    assert recalled("where do I live") == [oslo["text"]]


@pytest.mark.parametrize(
    ("reply", "says"),
    [("Sure!", "was not the JSON"), (facts("The user rides a scooter."), "no word in common")],
)
def test_a_reply_that_holds_no_fact_of_the_turn_is_reported(load, caplog, reply, says):
    flow = load(REMEMBERING)
    ScriptedReplies(small=lambda prompt: reply)
    flow.run({"q": "I keep bees"}, session="s")
    ctxflow.finish_background()
    assert (shown("memories"), shown("jobs")) == ([], [])
    assert says in caplog.text


def test_a_failed_job_is_kept_and_tried_again_after_a_pause(load):
    def refuse(prompt):
        raise ctxflow.ModelError("scripted fault")

    flow = load(REMEMBERING)
    models = ScriptedReplies(small=refuse)
    flow.run({"q": "I keep bees"}, session="s")
    ctxflow.finish_background()
    models.replies["small"] = lambda prompt: facts("The user keeps bees.")
    flow.prepare()
    (job,) = shown("jobs")
    assert (job["failures"], job["error"]) == (1, "extracting facts failed: scripted fault")
    models.ahead = 31
    flow.prepare()
    assert (len(shown("memories")), shown("jobs")) == (1, [])


def test_a_held_job_passes_on_when_its_lease_ends_and_is_saved_once(load):
    stuck, other, gate = load(REMEMBERING), load(REMEMBERING), Gate(facts("Keeps bees, slowly."))
    ScriptedReplies(small=gate)
    stuck.run({"q": "I keep bees"}, session="s")
    assert gate.reached.wait(60)
    models = ScriptedReplies(small=lambda prompt: facts("The user keeps bees."))
    other.prepare()
    assert models.calls == []
    models.ahead = 45
    other.prepare()
    gate.open.set()
    ctxflow.finish_background()
    assert [each["text"] for each in shown("memories")] == ["The user keeps bees."]


@pytest.mark.parametrize("text", [COMPRESSING, REMEMBERING])
def test_work_in_flight_does_not_bring_back_what_was_deleted(load, text):
    flow, gate = load(text), Gate(facts("The user keeps walnuts."))
    ScriptedReplies(small=gate)
    flow.run({"q": f"I keep walnuts. {LONG}"}, session="s")
    assert gate.reached.wait(60)
    ctxflow.UserContext().delete()
    gate.open.set()
    ctxflow.finish_background()
    assert files_with("walnut") == []


def test_rebuilding_with_a_flow_extracts_from_imported_turns(load):
    store("I keep bees", "Nice")
    flow = load(REMEMBERING)
    ScriptedReplies(small=lambda prompt: facts("The user keeps bees."))
    for _ in range(2):
        ctxflow.UserContext().rebuild(flow)
    wait_until(lambda: shown("jobs") == [])
    assert [(m["text"], m["turn"]) for m in shown("memories")] == [("The user keeps bees.", "0")]


def living(prompt):
    known, _, message = prompt.partition("Message: ")
    return facts({"text": message, "replaces": [1] if "1." in known else []})


def current():
    return [each["text"] for each in shown("memories") if not each["superseded_by"]]


def test_a_flow_of_the_same_name_and_another_agent_does_not_take_the_job(load):
    doctor, shop = (load(f"agent: {name}\n{REMEMBERING}") for name in ("doctor", "shop"))
    ScriptedReplies()
    doctor.run({"q": "My PIN is 4711"}, session="s", prepare=False)
    models = ScriptedReplies(small=living)
    shop.prepare()
    assert (models.calls, len(shown("jobs"))) == ([], 2)


def test_a_later_turn_waits_behind_a_failed_one_so_that_it_supersedes_it(load):
    def refuse(prompt):
        raise ctxflow.ModelError("scripted fault")

    flow = load(REMEMBERING)
    models = ScriptedReplies(small=refuse)
    for words in ("I live in Paris", "I live in Rome"):
        flow.run({"q": words}, session="s")
        ctxflow.finish_background()
        models.replies["small"] = living
    models.ahead = 31
    flow.prepare()
    assert current() == ["I live in Rome"]


def test_a_rebuild_keeps_the_order_of_facts_and_loses_none_to_a_bad_reply(load):
    flow = load(REMEMBERING)
    models = ScriptedReplies(small=living)
    for session, words in (("a", "I live in Paris"), ("b", "I live in Rome")):
        flow.run({"q": words}, session=session)
        ctxflow.finish_background()
    ctxflow.UserContext(session="a").rebuild(flow)
    assert (current(), len(shown("memories"))) == (["I live in Rome"], 2)
    models.replies["small"] = lambda prompt: "Noted!"
    ctxflow.UserContext().rebuild(flow)
    assert (current(), shown("jobs")[0]["failures"]) == (["I live in Rome"], 1)


@pytest.mark.parametrize("deleted", ["a", "b"])
def test_a_fact_that_was_said_twice_outlives_either_source(load, deleted):
    flow = load(REMEMBERING)
    ScriptedReplies(small=lambda prompt: facts("The user keeps bees."))
    for session in "ab":
        flow.run({"q": "I keep bees"}, session=session)
        ctxflow.finish_background()
    assert current() == ["The user keeps bees."]
    ctxflow.UserContext(session=deleted).delete()
    assert current() == ["The user keeps bees."]
