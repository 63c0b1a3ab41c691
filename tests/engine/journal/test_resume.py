"""Resuming and replaying, with scripted models."""

import asyncio
import json
import os
import time
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import ctxflow
from ctxflow.data.messages import Reply
from support.conversations import said, sent
from support.model_server import calling, error, reply
from support.scripted_models import ScriptedReplies

pytestmark = pytest.mark.usefixtures("each_store")

CHAIN = """
    slots:
      docs: {use: counted}
      slow: {use: counted, with: {seconds: 0.15}, required: false}
    steps:
      one: {model: test/a, prompt: "1 {{ slots.docs }} [{{ slots.slow }}] {{ now }} {{ run.id }}"}
      side: {model: test/slow, prompt: side}
      two: {model: test/b, needs: side, prompt: "2 {{ steps.one.text }} [{{ slots.slow }}]"}
"""


@pytest.fixture(autouse=True)
def calls():
    seen = Counter()

    @ctxflow.producer
    async def counted(seconds: float = 0, name: str = "p"):
        seen[name] += 1
        await asyncio.sleep(seconds)
        return f"{name}{seen[name]}"

    @ctxflow.tool
    async def send(to: str = "", hangs: bool = False):
        seen["send"] += 1
        await asyncio.sleep(60 * (hangs and seen["send"] == 1))
        return f"sent {seen['send']}"

    return seen


def down(_text):
    raise ctxflow.ModelError("it is down")


def TimedModels(**replies):
    return ScriptedReplies(slow=lambda text: asyncio.sleep(0.3, text), **replies)


def asked(models):
    return [name for name, _ in models.calls]


def interrupted(flow, kind, **options):
    """Cancel a run at its first event of this kind, and return its id."""

    async def main():
        reached = asyncio.Event()
        listen = lambda event: isinstance(event, kind) and reached.set()  # noqa: E731
        task = asyncio.create_task(flow.arun(on_event=listen, **options))
        await reached.wait()
        await asyncio.sleep(0.1)
        with pytest.raises(ctxflow.InputError, match="still running"):
            await flow.arun(resume="last")
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    assert ctxflow.Runs().list()[0]["status"] == "interrupted"
    return "last"


def test_step_one_is_reused_and_step_two_is_retried(load, calls):
    flow = load(CHAIN)
    TimedModels(b=down)
    failed = flow.run()
    models = TimedModels()
    result = flow.run(resume=failed.run_id)
    steps = result.to_dict()["steps"]
    assert (result.run_id, result.status, asked(models)) == (failed.run_id, "done", ["b"])
    assert calls == {"p": 2}
    assert [steps[name]["slots"]["slow"] for name in ("one", "two")] == ["late", "filled"]
    assert [step["reused"] for step in steps.values()] == [True, True, False]
    assert ctxflow.Runs().list()[0]["spent"]["input_tokens"] == 9
    assert ctxflow.Runs().show("last", attempt=1)["status"] == "failed"
    assert (flow.run(resume="last").output, asked(models)) == (result.output, ["b"])


@pytest.mark.parametrize(
    ("old", "new", "rerun"),
    [
        ('"2 ', '"II ', ["b"]),
        ('"1 ', '"I ', ["a", "b"]),
        ("model: test/a", "model: test/c", ["c"]),
        ("model: test/b,", "model: test/b, temperature: 1,", ["b"]),
        ("{use: counted}", "{use: counted, with: {name: q}}", ["a", "b"]),
        ("required: false", "required: false, wait: 5s", ["a", "b"]),
        ("steps:", "steps:\n      new: {model: test/c, prompt: x}", ["c"]),
    ],
)
def test_an_edit_reruns_only_what_it_affects(load, old, new, rerun):
    flow = load(CHAIN)
    TimedModels()
    flow.run()
    edited = load(CHAIN.replace(old, new))
    models = TimedModels()
    assert "has changed" in edited.run(resume="last").to_dict()["notices"][0]
    assert asked(models) == rerun


def test_choosing_another_model_repeats_nothing(load):
    flow = load("steps: {a: {prompt: a}, b: {prompt: '{{ steps.a.text }}'}}")
    ScriptedReplies(m=lambda text: "A" if text == "a" else down(text))
    flow.run(model="test/m")
    models = ScriptedReplies()
    assert flow.run(resume="last", model="test/other").output == "re: A"
    assert asked(models) == ["other"]


def test_replies_that_failed_their_checks_are_asked_for_again(load):
    flow = load("steps: {s: {model: test/m, prompt: x, schema: {type: integer}, repairs: 1}}")
    ScriptedReplies(m=lambda _: "no")
    assert flow.run().status == "failed"
    assert "did not pass" in flow.run(replay="last").error
    ScriptedReplies(m=lambda _: "7")
    assert flow.run(resume=ctxflow.Runs().list()[1]["run_id"]).output == "7"


def test_items_rounds_and_sub_flows_go_on_where_they_were(load, write):
    write("sub.yaml", "{inputs: {x: {}}, steps: {s: {model: test/m, prompt: '{{ inputs.x }}'}}}")
    flow = load("""
        steps:
          loop:
            repeat:
              max: 2
              steps: {w: {model: test/m, prompt: "r{{ loop.round }}"}}
          each:
            needs: loop
            for_each: [a, b, c]
            concurrency: 1
            flow: sub.yaml
            with: {x: "{{ item }}"}
    """)
    ScriptedReplies(m=lambda text: down(text) if text == "b" else text)
    flow.run()
    models = ScriptedReplies(m=str)
    assert flow.run(resume="last").output == flow.run(replay="last").output == "a\n\nb\n\nc"
    assert models.prompts("m") == ["b", "c"]


def test_a_repaired_file_is_read_again_unless_a_finished_call_has_had_it(load, write):
    flow = load("""
        slots: {a: {use: file, with: {path: a}}, b: {use: file, with: {path: b}}}
        steps:
          one: {model: test/a, prompt: "{{ slots.a }}"}
          two: {model: test/b, prompt: "{{ steps.one.text }} {{ slots.b }}"}
    """)
    write("a", "old"), write("b", "old")
    ScriptedReplies(b=down)
    flow.run()
    for name in "ab":
        os.utime(write(name, "new"), (time.time() + 5,) * 2)
    ScriptedReplies(b=str)
    assert flow.run(resume="last").output == "re: old new"


def test_repairing_one_producer_keeps_what_the_others_in_its_file_gave(load, write):
    code = """
        import ctxflow, uuid
        @ctxflow.producer
        def random(): return uuid.uuid4().hex
        def helper(): return %s
        @ctxflow.producer
        def other(): return helper()
    """
    text = """
        plugins: [p.py]
        slots: {a: {use: random}, b: {use: other}}
        output: "{{ slots.a }} {{ slots.b }}"
    """
    write("p.py", code % "1")
    first = load(text).run().output
    write("p.py", code % "22")
    assert load(text).run(resume="last").output == first[:-1] + "22"


def test_a_tool_loop_goes_on_from_its_last_round(load, model, calls):
    model.script = [calling(("send", {"to": "a"})), calling(("send", {"to": "a"})), error(400)]
    flow = load("steps: {s: {prompt: go, tools: [send]}}")
    flow.run()
    model.script = [reply("ok")]
    assert flow.run(resume="last").output == flow.run(replay="last").output == "ok"
    assert (model.results(), calls["send"], len(model.requests)) == (["sent 1", "sent 2"], 2, 4)


@pytest.mark.parametrize(("choice", "output", "sends"), [("repeat", "sent 2", 2), ("skip", "", 1)])
def test_a_tool_that_was_cut_off_is_not_repeated_unasked(load, calls, choice, output, sends):
    flow = load("steps: {s: {tool: send, with: {hangs: true}}}")
    run = interrupted(flow, ctxflow.events.ToolCalled)
    with pytest.raises(ctxflow.InputError, match=r'step `s`: send \{"hangs": true\}'):
        flow.run(resume=run)
    assert flow.run(resume=run, cut_off=choice).output == flow.run(resume=run).output == output
    assert calls["send"] == sends


def test_a_refused_write_is_made_once_it_is_allowed(load):
    flow = load("""
        steps:
          a: {model: test/m, prompt: x}
          b: {tool: create_file, with: {path: f, content: "{{ steps.a.text }}"}}
    """)
    models = ScriptedReplies()
    assert "--allow write" in flow.run().error
    assert flow.run(resume="last", allow="write").to_dict()["changed_files"] == ["f"]
    Path("f").unlink()
    assert flow.run(replay="last", allow="write").output == "created f"
    assert asked(models) == ["m"] and not Path("f").exists()


def test_what_follows_a_tool_that_an_edit_reran_is_rerun_too(load):
    text = """
        steps:
          save: {tool: create_file, with: {path: f, content: %s, overwrite: true}}
          look: {needs: save, tool: read_file, with: {path: f}}
    """
    load(text % "old").run(allow="write")
    assert load(text % "new").run(resume="last", allow="write").output == "new"


def test_a_resumed_turn_has_the_history_of_its_start_and_is_saved_once(load):
    flow = load("""
        inputs: {q: {}}
        conversation: {input: q}
        slots: {h: {use: history, lazy: true}}
        steps:
          first: {model: test/m, prompt: "{{ inputs.q }}"}
          answer: {model: test/n, history: slots.h, prompt: "{{ steps.first.text }}"}
    """)
    ScriptedReplies(m=down)
    failed = flow.run({"q": "early"}, session="s")
    ScriptedReplies(m=str, n=str)
    flow.run({"q": "later"}, session="s")
    assert sent(flow.run(resume=failed.run_id)) == [("user", "early")]
    flow.run(resume=failed.run_id), flow.run(replay=failed.run_id, model="test/x")
    assert said() == ["later", "later", "early", "early"]


def test_an_input_that_held_a_password_must_be_given_again(load):
    flow = load("{inputs: {url: {}}, steps: {s: {model: test/m, prompt: '{{ inputs.url }}'}}}")
    given = {"url": "db://u:hunter22@h"}
    ScriptedReplies(m=down)
    flow.run(given)
    ScriptedReplies(m=str)
    with pytest.raises(ctxflow.InputError, match="-i url="):
        flow.run(resume="last")
    assert flow.run(given, resume="last").output == given["url"]
    assert flow.run(given, resume="last").output == given["url"]  # not the masked reply


def test_a_replay_calls_nothing_and_late_slots_stay_late(load, calls):
    flow = load(CHAIN)
    TimedModels()
    first = flow.run()
    models = TimedModels()
    again = flow.run(replay=first.run_id)
    assert [sent(again, name) for name in ("one", "two")] == [
        sent(first, n) for n in ("one", "two")
    ]
    assert again.to_dict()["steps"]["one"]["slots"]["slow"] == "late"
    assert (again.output, models.calls, calls) == (first.output, [], {"p": 2})
    assert again.to_dict()["usage"]["cost_usd"] == 0
    assert "add --model" in load(CHAIN.replace('"2 ', '"II ')).run(replay=first.run_id).error


def test_another_model_is_given_the_same_context_even_if_it_has_more_room(load, calls):
    flow = load("""
        slots:
          long: {value: "{{ 'word ' * 20000 }}", required: false}
          slow: {use: counted, with: {seconds: 5}, required: false}
        steps: {answer: {prompt: "{{ slots.long }} {{ slots.slow }}"}}
    """)
    models = ScriptedReplies(other=lambda _: "new")
    first = flow.run(model="gpt-4")
    assert first.to_dict()["steps"]["answer"]["cuts"]
    assert flow.run(replay=first.run_id, model="test/other").output == "new"
    assert models.calls[0][1] == models.calls[1][1] and calls == {"p": 1}


def test_a_replay_needs_neither_the_cache_nor_a_plugins_check(load, calls):
    @ctxflow.producer
    def picky(text: str):
        calls["check"] += 1
        return calls["check"] > 1

    flow = load("steps: {s: {model: test/m, prompt: x, cache: true, checks: [{use: picky}]}}")
    ScriptedReplies()
    runs = [flow.run(), flow.run()]
    assert [flow.run(replay=each.run_id).output for each in runs] == [runs[0].output] * 2
    assert calls["check"] == 2


def test_a_slot_joins_a_replay_in_the_round_that_it_did(load, model):
    arrived = asyncio.Event()

    @ctxflow.producer
    async def news():
        await arrived.wait()
        return "NEWS"

    @ctxflow.tool
    async def tick(last: bool = False):
        last and arrived.set()
        await asyncio.sleep(0.02)

    model.script = [calling(("tick", {})), calling(("tick", {"last": True})), reply("ok")]
    flow = load("""
        slots: {n: {use: news, required: false}}
        steps: {s: {prompt: "go {{ slots.n }}", tools: [tick], join_late: true}}
    """)
    flow.run()
    assert flow.run(replay="last").output == "ok"
    calls = ctxflow.Runs().show("last")["calls"]
    assert [call["messages"][0]["content"] for call in calls] == ["go ", "go ", "go NEWS"]


def test_the_cache_option_reuses_replies_but_runs_tools(load, model, calls):
    @ctxflow.tool
    def clock():
        calls["clock"] += 1
        return "noon"

    model.script = [reply("A"), calling(("clock", {})), reply("B")]
    flow = load("steps: {a: {prompt: a}, b: {prompt: '{{ steps.a.text }}', tools: [clock]}}")
    assert [flow.run(cache=True).output for _ in range(2)] == ["B", "B"]
    assert (len(model.requests), calls["clock"]) == (3, 2)
    flow.run()
    assert len(model.requests) == 5


@st.composite
def timed_flows(draw):
    """Draw slots and steps that read earlier ones with any options, some from inside a loop."""
    groups, names = {"slots": {}, "steps": {}}, []
    for number in range(draw(st.integers(2, 7))):
        reads = draw(st.lists(st.sampled_from(names), max_size=3, unique=True)) if names else []
        text = f"n{number}(" + "".join(f"{{{{ {each} }}}}," for each in reads) + ")"
        optional = {"required": False, "wait": draw(st.sampled_from([0, 0.004]))}
        terms = draw(st.sampled_from([{}, optional, optional]))
        pause = draw(st.sampled_from([0, 0.002, 0.008]))
        if draw(st.booleans()):
            node = {"use": "counted", "with": {"seconds": pause, "name": text}}
            groups["slots"][f"n{number}"] = node | terms
            names.append(f"slots.n{number}")
        else:
            step = {"model": "test/m", "prompt": f"{pause} {text}"}
            loop = {"repeat": {"max": 2, "steps": {"inner": step}}}
            groups["steps"][f"n{number}"] = (
                draw(st.sampled_from([step, step, loop, step | {"for_each": [1, 2]}])) | terms
            )
            names.append(f"steps.n{number}")
    groups["steps"]["last"] = {
        "model": "test/last",
        "prompt": "0 " + "".join(f"{{{{ {n} }}}}" for n in names),
    }
    return {key: value for key, value in groups.items() if value}


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(timed_flows())
def test_any_timing_is_resumed_replayed_and_saved_as_it_was(load, calls, declared):
    def answer(text):
        return asyncio.sleep(float(text.split()[0]), Reply("m", f"<{text}>"))

    def finished(result):
        steps = result.to_dict()["steps"].items()
        return {
            name: step["messages"]
            for name, step in steps
            if step["status"] == "done" and "messages" in step
        }

    flow = load(json.dumps(declared))
    ScriptedReplies(m=answer, last=down)
    failed = flow.run()
    ScriptedReplies(m=answer, last=answer)
    done = flow.run(resume=failed.run_id)
    steps = done.to_dict()["steps"]
    assert all(steps[name]["reused"] for name in finished(failed).keys() & finished(done).keys())
    models, before = ScriptedReplies(), calls.copy()
    again = flow.run(replay=done.run_id)
    assert (again.error, again.output, models.calls, calls) == (None, done.output, [], before)
    assert finished(again).items() <= finished(done).items()
    Path("flow.test.yaml").unlink(missing_ok=True)
    ctxflow.testing.save_case(done.run_id)
    assert [case.failures for case in ctxflow.testing.run_cases("flow.yaml")] == [()]


def test_a_masked_reply_is_kept_for_the_calls_after_it_but_reaches_no_tool(load, calls):
    flow = load("""
        steps:
          a: {model: test/a, prompt: x}
          b: {tool: send, with: {to: "{{ steps.a.text }}"}}
          c: {model: test/c, needs: b, prompt: y}
          d: {tool: send, needs: c, with: {to: "{{ steps.a.text }}!"}}
    """)
    ScriptedReplies(a=lambda _: "db://user:example@host", c=down)
    flow.run()
    models = ScriptedReplies()
    assert "in place of a credential" in flow.run(resume="last").error
    assert (asked(models), calls["send"]) == (["c"], 1)


def test_what_an_edit_has_invalidated_stays_invalid_in_later_attempts(load):
    text = """
        steps:
          save: {tool: create_file, with: {path: f, content: %s, overwrite: true}}
          look: {needs: save, tool: read_file, with: {path: f}}
          last: {model: test/m, prompt: "{{ steps.look.text }}"}
    """
    for content, options in (("old", {}), ("new", {"resume": "last"})):
        flow = load(text % content)
        ScriptedReplies(m=down)
        flow.run(allow="write", **options)
    ScriptedReplies()
    assert flow.run(resume="last").output == "re: new"


def test_a_tool_step_that_timed_out_is_not_repeated_unasked(load):
    flow = load("steps: {s: {tool: send, with: {hangs: true}, timeout: 20ms}}")
    flow.run()
    with pytest.raises(ctxflow.InputError, match="--cut-off"):
        flow.run(resume="last")


@pytest.mark.parametrize("body", ["{'a': 1, '%s': 2}", "[1, 2, '%s']", "RATES"])
def test_an_edit_to_a_producers_data_is_seen(load, write, body):
    for word, options in (("old", {}), ("newer", {"resume": "last"})):
        code = f"import ctxflow\nRATES = ['%s']\n@ctxflow.producer\ndef p(): return {body}"
        write("p.py", code.replace("%s", word))
        flow = load("{plugins: [p.py], slots: {a: {use: p}}, output: '{{ slots.a }}.'}")
        assert word in flow.run(**options).output


def test_a_replay_does_not_pass_off_an_old_outcome_as_a_new_ones(load):
    text = "steps: {a: {prompt: %s}, b: {tool: send, with: {to: '{{ steps.a.text }}'}}}"
    flow = load(text % "x")
    ScriptedReplies(bad=down, other=lambda _: "else")
    done, failed = flow.run(model="m"), flow.run(model="bad")
    assert "no result for this call" in flow.run(replay=done.run_id, model="other").error
    assert "it is down" in flow.run(replay=failed.run_id).error
    assert "has changed" in load(text % "y").run(replay=failed.run_id).error
