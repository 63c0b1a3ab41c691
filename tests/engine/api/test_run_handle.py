"""Runs whose caller makes the model calls, and context that arrives from outside."""

import asyncio

import pytest

import ctxflow
from support.conversations import said, sent
from support.scripted_models import ScriptedReplies, TimedModels
from support.virtual_time import declare_after, now, virtually

pytestmark = pytest.mark.usefixtures("each_store")

SOURCED = """
    inputs: {q: {}}
    conversation: {input: q, source: {use: theirs, with: {name: "{{ run.session }}"}}}
    slots: {h: {use: history}}
    steps: {answer: {history: slots.h, prompt: "{{ inputs.q }}"}}
"""


@pytest.mark.sqlite_only
def test_messages_wait_only_for_required_slots_and_no_model_is_called(load):
    declare_after()
    flow = load("""
        slots:
          docs: {use: after, with: {seconds: 2, value: D}}
          slow: {use: after, with: {seconds: 5, value: S}, required: false}
        steps:
          plan: {prompt: "{{ slots.docs }}{{ slots.slow }}", schema: {type: integer}}
          never: {when: false, prompt: x}
          write: {prompt: "{{ steps.plan.data }}{{ slots.slow }}", temperature: 0}
    """)
    models = TimedModels()

    async def main():
        run = await flow.astart(outside_steps=True, model="test/1")
        plan = await run.messages("plan")
        assert (plan["messages"][-1]["content"], plan["schema"], now()) == (
            "D",
            {"type": "integer"},
            2,
        )
        assert plan["slots"] == {"docs": "filled", "slow": "late"}
        with pytest.raises(ctxflow.NotReadyError, match="it is skipped"):
            await run.messages("never")
        with pytest.raises(ctxflow.NotReadyError, match="waits for step `plan`"):
            await run.messages("write")
        with pytest.raises(ctxflow.InputError, match="does not pass"):
            await run.reply("plan", "no")
        await asyncio.sleep(3600)
        await run.reply("plan", "7")
        assert run.waiting_for == ["write"]
        write = await run.messages("write")
        assert (write["messages"][0]["content"], write["parameters"]) == ("7S", {"temperature": 0})
        await run.reply("write", "W")
        return (await run.result()).output

    assert (virtually(main()), models.calls) == ("W", [])


def test_an_open_run_saves_its_turn_runs_its_optional_steps_and_can_be_replayed(load):
    flow = load("""
        inputs: {q: {}}
        conversation: {input: q}
        steps:
          hint: {model: test/m, prompt: hint, required: false, wait: 9s}
          answer: {prompt: "{{ steps.hint.text }} {{ inputs.q }}"}
    """)
    ScriptedReplies()

    async def main():
        run = await flow.astart({"q": "Q"}, session="s", outside_steps=True)
        await run.reply("answer", "A")
        return await run.result()

    result = asyncio.run(main())
    assert (sent(result), said()) == ([("user", "re: hint Q")], ["Q", "A"])
    assert flow.run(replay=result.run_id).output == "A"


def test_a_pushed_value_is_its_users_and_a_sessions_own_comes_first(load):
    flow = load("""
        slots:
          mood: {outside: true, timeout: 1s}
          notes: {use: notes}
        output: "{{ slots.mood }}{{ slots.notes }}"
    """)

    async def main():
        waiting = await flow.astart(user="u")
        await flow.apush("mood", "calm", user="u")
        await flow.apush("mood", ["own"], user="u", session="s")
        filled = await flow.astart(user="v")
        filled.fill("mood", "once")
        with pytest.raises(ctxflow.InputError, match="no slot `notes`"):
            await flow.apush("notes", 1)
        runs = [
            waiting.result(),
            flow.arun(user="u", session="s"),
            filled.result(),
            flow.arun(user="v"),
        ]
        return [each.output or each.error for each in await asyncio.gather(*runs)]

    *outputs, error = asyncio.run(main())
    assert outputs == ["calm", '["own"]', "once"] and "no value was pushed in 1s" in error


def test_notices_may_be_repeated_and_come_in_any_order(load):
    kept, afters = [], []

    @ctxflow.producer
    def theirs(name: str, after: str | None = None):
        afters.append((name, after))
        return [
            {"id": n, "role": ("user", "assistant")[n % 2], "content": c, "more": 1}
            for n, c in enumerate(kept)
        ]

    flow = load(SOURCED)

    async def notify():
        return await asyncio.gather(*(flow.aread_source(session="s") for _ in range(4)))

    kept += ["a", "b"]
    assert sum(each["added"] for each in asyncio.run(notify())) == 2
    kept += ["c", "d"]
    asyncio.run(notify())
    assert (afters[0], afters[4]) == (("s", None), ("s", "1"))
    result = flow.run({"q": "e"}, session="s", model="echo")
    assert [text for _, text in sent(result)] == list("abcde")
    assert said() == list("abcd")


def test_turns_that_are_deleted_while_the_source_is_read_stay_deleted(load):
    @ctxflow.producer
    def theirs(name: str):
        ctxflow.UserContext().delete()
        return [{"id": 1, "role": "user", "content": "gone"}]

    assert asyncio.run(load(SOURCED).aread_source(session="s"))["added"] == 0
    assert said() == []


def test_written_turns_are_prepared_for_and_private_to_the_flow(load):
    flow = load("""
        inputs: {q: {}}
        conversation: {input: q}
        slots: {h: {use: compress, with: {max_tokens: 100, model: test/small}}}
        steps: {answer: {model: test/m, history: slots.h, prompt: "{{ inputs.q }}"}}
    """)
    models = ScriptedReplies(small=lambda _: "In short.")
    messages = [{"role": role, "content": "word " * 80} for role in ("user", "assistant")]

    async def main():
        await flow.aadd_turns(messages, session="s")
        await flow.aprepare()

    asyncio.run(main())
    assert len(models.prompts("small")) == 1
    assert "In short." in sent(flow.run({"q": "next"}, session="s"))[0][1]
    assert len(models.prompts("small")) == 1
    assert ctxflow.UserContext().search("word", agent="other") == []


def test_two_flows_with_one_source_both_have_the_history(load):
    @ctxflow.producer
    def theirs(name: str):
        return [{"id": 1, "role": "user", "content": "said"}]

    for flow in (load(f"{SOURCED}    name: {name}") for name in "ab"):
        asyncio.run(flow.aread_source(session="s"))
        assert sent(flow.run({"q": "q"}, session="s", model="echo"))[0] == ("user", "said")
