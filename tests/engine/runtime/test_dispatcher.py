"""The rules of scheduling, on a virtual clock with scripted models."""

import asyncio
import time
from itertools import pairwise

import pytest

import ctxflow
from ctxflow.errors import ModelError
from support.scripted_models import TimedModels
from support.virtual_time import declare_after, now, virtually


@pytest.fixture(autouse=True)
def produced():
    return declare_after()


@pytest.fixture
def run(load):
    def run(text, inputs=None, **options):
        flow = load(text)
        models = TimedModels(**options)

        async def main():
            report = (await flow.arun(inputs, model="test/0")).to_dict()
            return report | {"took": now(), "calls": models.calls}

        return virtually(main())

    return run


@pytest.mark.parametrize(
    ("slot", "prompt", "start_ms", "recorded"),
    [
        ("with: {seconds: 1}", "[v]", 1000, "filled"),
        ("with: {value: ''}", "[]", 0, "filled"),
        ("with: {seconds: 1}, required: false", "[d]", 0, "late"),
        ("with: {seconds: 1}, required: false, wait: 200ms", "[d]", 200, "late"),
        ("with: {seconds: 1}, required: false, wait: 5s", "[v]", 1000, "filled"),
        ("with: {seconds: 1, fail: 1}, required: false, wait: 5s", "[d]", 1000, "failed"),
        ("with: {seconds: 9}, timeout: 2s, required: false, wait: 5s", "[d]", 2000, "failed"),
        ("when: false", "[d]", 0, "skipped"),
        ("when: false, required: false, wait: 5s", "[d]", 0, "skipped"),
    ],
)
@pytest.mark.parametrize("reader", ["step", "slot", "output"])
def test_the_state_table_holds_for_every_kind_of_reader(
    run, reader, slot, prompt, start_ms, recorded
):
    readers = {
        "step": 'steps: {s: {prompt: "[{{ slots.a }}]"}}',
        "slot": '  b: {value: "[{{ slots.a }}]"}\noutput: "{{ slots.b }}"',
        "output": 'output: "[{{ slots.a }}]"',
    }
    report = run(f"slots:\n  a: {{use: after, default: d, {slot}}}\n{readers[reader]}")
    assert report["output"] == prompt
    assert report["took"] == pytest.approx(start_ms / 1000)
    assert report["slots"]["a"]["status"] == recorded
    assert len(report["notices"]) == (recorded not in ("filled", "skipped"))
    if reader == "step":
        assert report["steps"]["s"]["slots"] == {"a": recorded}
        assert report["steps"]["s"]["start_ms"] == start_ms


def test_a_failed_required_slot_fails_its_step_at_once_with_no_model_call(run):
    report = run("""
        slots:
          slow: {use: after, with: {seconds: 30, value: slow}}
          bad: {use: after, with: {seconds: 1, fail: 9}}
        steps: {s: {prompt: "{{ slots.slow }}{{ slots.bad }}"}}
    """)
    assert (report["status"], report["took"], report["calls"]) == ("failed", 1, [])
    assert report["error"].startswith("slot `bad`, which step `s` requires, failed: RuntimeError")
    assert report["steps"]["s"]["slots"] == {"bad": "failed"}


def test_a_failed_slot_harms_no_reader_that_does_not_run(run):
    report = run("""
        slots: {bad: {use: after, with: {fail: 9}}}
        steps:
          first: {model: test/1, prompt: "no"}
          other: {when: "steps.first.text == 'yes'", prompt: "{{ slots.bad }}"}
          after_other: {needs: [other], prompt: "{{ slots.bad }}"}
    """)
    assert (report["status"], report["output"]) == ("done", "no")
    assert report["steps"]["after_other"]["status"] == "skipped"


def test_a_successor_does_not_wait_for_an_unrelated_slow_node(run):
    report = run("""
        steps:
          slow: {model: test/2, prompt: slow}
          quick: {model: test/0.1, prompt: quick}
          next: {prompt: "{{ steps.quick }}"}
          join: {prompt: "{{ steps.slow }} {{ steps.next }}"}
    """)
    assert report["steps"]["next"]["start_ms"] == 100
    assert [call for call in report["calls"] if call[2] == "slow quick"] == [
        (2, "test/0", "slow quick")
    ]


@pytest.mark.parametrize(("side", "joined"), [("left", "L|"), ("right", "|R")])
def test_a_join_after_exclusive_branches_runs_once(run, side, joined):
    flow = """
        inputs: {side: {}}
        steps:
          left: {when: inputs.side == 'left', prompt: L}
          right: {when: "{{ inputs.side == 'right' }}", prompt: R}
          join: {needs: [left, right], prompt: "{{ steps.left.text }}|{{ steps.right.text }}"}
    """
    report = run(flow, {"side": side})
    assert [call[2] for call in report["calls"]] == [joined.strip("|"), joined]
    assert report["notices"] == []


def test_slots_start_ahead_of_time_and_once_unless_lazy(run, produced):
    run("""
        slots:
          eager: {use: after, with: {value: eager}}
          lazy: {use: after, lazy: true, with: {value: lazy}}
          never: {use: after, lazy: true, with: {value: never}}
        steps:
          first: {model: test/3, prompt: x}
          second: {prompt: "{{ steps.first }}{{ slots.eager }}{{ slots.lazy }}"}
          third: {prompt: "{{ steps.second }}{{ slots.eager }}{{ slots.lazy }}"}
          unused: {when: false, prompt: "{{ slots.never }}"}
    """)
    assert produced == [(0, "eager"), (3, "lazy")]


def test_waits_overlap_and_count_from_the_required_inputs(run):
    report = run("""
        slots:
          needed: {use: after, with: {seconds: 1}}
          a: {use: after, with: {seconds: 9}, required: false, wait: 300ms}
          b: {use: after, with: {seconds: 9}, required: false, wait: 500ms}
          c: {use: after, with: {seconds: 1.4}, required: false, wait: 100ms}
        steps: {s: {prompt: "{{ slots.needed }}{{ slots.a }}{{ slots.b }}{{ slots.c }}"}}
    """)
    assert report["steps"]["s"]["start_ms"] == 1500
    assert report["steps"]["s"]["slots"] == {
        "needed": "filled",
        "a": "late",
        "b": "late",
        "c": "filled",
    }


def test_each_step_has_its_own_read_options_and_its_own_view(run):
    report = run("""
        slots: {m: {use: after, with: {seconds: 2}, required: false}}
        steps:
          hasty: {model: test/3, prompt: "{{ slots.m }}", slots: {m: {default: mine}}}
          patient: {prompt: "{{ slots.m }}", slots: {m: {required: true}}}
          later: {needs: hasty, prompt: "{{ slots.m }}"}
    """)
    assert [(at, text) for at, _, text in report["calls"]] == [(0, "mine"), (2, "v"), (3, "v")]


def test_a_condition_is_decided_without_waiting_for_the_rest(run):
    report = run("""
        slots: {slow: {use: after, with: {seconds: 30}}}
        steps:
          a: {prompt: a}
          b: {when: false, prompt: "{{ slots.slow }}"}
    """)
    assert (report["output"], report["took"]) == ("a", 0)


def test_a_slot_read_by_both_condition_and_prompt_is_waited_for_once(run):
    report = run("""
        slots: {a: {use: after, with: {seconds: 9}, required: false, wait: 1s}}
        steps: {s: {when: not slots.a, prompt: "[{{ slots.a }}]"}}
    """)
    assert (report["output"], report["took"], len(report["notices"])) == ("[]", 1, 1)


def test_an_optional_reader_waits_for_all_that_it_reads(run, produced):
    report = run("""
        slots:
          recall: {use: after, with: {value: "{{ steps.rewrite }}"}, required: false, wait: 5s}
        steps:
          rewrite: {model: test/2, prompt: better, required: false}
          answer: {prompt: "{{ slots.recall }}!"}
    """)
    assert (report["output"], produced) == ("better!", [(2, "better")])


def test_an_unfinished_optional_step_does_not_delay_the_answer(run):
    report = run("""
        steps:
          aside: {model: test/30, prompt: x, required: false}
          answer: {model: test/1, prompt: "{{ steps.aside.text | default('alone') }}"}
    """)
    assert (report["output"], report["took"]) == ("alone", 1)
    assert report["steps"]["aside"]["status"] == "cancelled"


def test_the_run_waits_for_required_steps_that_the_output_does_not_read(run):
    report = run(
        "{steps: {a: {prompt: a}, b: {model: test/4, prompt: b}}, output: '{{ steps.a }}'}"
    )
    assert (report["output"], report["took"]) == ("a", 4)


def test_a_run_in_which_no_step_ran_fails(run):
    assert "no step ran" in run("steps: {a: {when: false, prompt: a}}")["error"]


def test_after_a_failure_calls_in_flight_finish_and_nothing_new_starts(run):
    faults = {"test/1": [ModelError("no")], "test/2": [ModelError("busy", transient=True)]}
    flow = """
        slots: {slow: {use: after, with: {seconds: 60}}}
        steps:
          bad: {model: test/1, prompt: bad}
          flaky: {model: test/2, prompt: flaky}
          flying: {model: test/3, prompt: flying}
          next: {prompt: "{{ steps.flying }}"}
          blocked: {prompt: "{{ slots.slow }}"}
    """
    report = run(flow, faults=faults)
    statuses = {name: step["status"] for name, step in report["steps"].items()}
    assert statuses == {"bad": "failed", "flying": "done"} | dict.fromkeys(
        ("flaky", "next", "blocked"), "cancelled"
    )
    assert (report["steps"]["flying"]["text"], report["took"]) == ("flying", 3)
    assert len(report["calls"]) == 3


def test_slots_are_read_when_the_model_is_ready_and_then_frozen(run):
    flow = """
        slots:
          soon: {use: after, with: {seconds: 1, value: soon}, required: false}
          later: {use: after, with: {seconds: 3, value: later}, required: false}
        models: {m: {model: test/5, fallbacks: [test/6]}}
        steps: {s: {model: m, retry: 1, prompt: "{{ slots.soon }}/{{ slots.later }}"}}
    """
    report = run(flow, loading=2, faults={"test/5": [ModelError("busy", transient=True)] * 2})
    assert [call[1:] for call in report["calls"]] == [
        *[("test/5", "soon/")] * 2,
        ("test/6", "soon/"),
    ]
    assert (report["steps"]["s"]["start_ms"], report["steps"]["s"]["model"]) == (0, "test/6")


def test_a_models_limit_holds_across_aliases_and_runs(load):
    flow = load("""
        models: {a: {model: test/1, concurrency: 2}, b: test/1}
        steps: {x: {model: a, prompt: x}, y: {model: b, prompt: y}, z: {model: test/1.0, prompt: z}}
    """)
    models = TimedModels()

    async def main():
        await asyncio.gather(*(flow.arun() for _ in range(3)))

    virtually(main())
    assert [at for at, name, _ in models.calls if name == "test/1"] == [0, 0, 1, 1, 2, 2]
    assert [at for at, name, _ in models.calls if name == "test/1.0"] == [0, 0, 0]


def test_pauses_between_tries_double_with_jitter(run, produced):
    report = run("""
        slots: {a: {use: after, with: {fail: 5}, retry: {times: 5, delay: 1s, max_delay: 8s}}}
        output: "{{ slots.a }}"
    """)
    pauses = [later[0] - earlier[0] for earlier, later in pairwise(produced)]
    shares = [pause / most for pause, most in zip(pauses, (1, 2, 4, 8, 8), strict=True)]
    assert report["output"] == "v"
    assert all(0.5 <= share <= 1 for share in shares)
    assert len({round(share, 6) for share in shares}) > 1


def test_each_try_has_its_own_timeout(run):
    report = run("steps: {s: {model: test/9, timeout: 2s, retry: {times: 1, delay: 0}, prompt: x}}")
    assert report["took"] == 4
    assert "timed out after 2s; raise the step's `timeout` (tried 2 times)" in report["error"]


def test_cancelling_a_run_leaves_no_task_behind_and_reports_how_far_it_got(load):
    flow = load("""
        slots: {slow: {use: after, with: {seconds: 60}}}
        steps:
          a: {model: test/1, prompt: a}
          b: {model: test/9, prompt: b}
          c: {prompt: "{{ slots.slow }}"}
    """)
    TimedModels()
    seen = []

    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(flow.arun(model="test/0", on_event=seen.append), 2)
        await asyncio.sleep(0.001)
        return len(asyncio.all_tasks())

    assert virtually(main()) == 1
    report = seen[-1].result.to_dict()
    assert report["error"] == "interrupted"
    assert [step["status"] for step in report["steps"].values()] == [
        "done",
        "cancelled",
        "cancelled",
    ]


def test_the_default_output_does_not_wait_again_for_an_earlier_optional_step(run):
    report = run("""
        steps:
          hint: {model: test/30, prompt: h, required: false, wait: 5s}
          answer: {model: test/1, prompt: "a{{ steps.hint }}"}
    """)
    assert (report["output"], report["took"]) == ("a", 6)


def test_after_a_failure_neither_a_producer_nor_a_cached_step_calls_a_model_again(load):
    @ctxflow.producer
    async def chatty(context: ctxflow.RunContext):
        return [await context.complete("again", model="test/10") for _ in range(5)]

    flow = load("""
        slots: {a: {use: chatty}}
        steps:
          bad: {model: test/1, prompt: bad}
          flaky: {model: test/2, prompt: flaky, cache: true}
          kept: {model: test/3, prompt: kept, cache: true}
          reader: {model: test/0, prompt: "{{ slots.a }}"}
    """)
    faults = {"test/1": [ModelError("no")], "test/2": [ModelError("busy", transient=True)]}
    models = TimedModels(faults=faults)

    async def main():
        report, took = (await flow.arun()).to_dict(), now()
        await asyncio.sleep(100)
        return report["steps"]["kept"]["text"], took

    assert virtually(main()) == ("kept", 10)
    assert [at for at, _, _ in models.calls] == [0, 0, 0, 0]


def test_a_join_fed_by_a_long_and_a_short_branch_runs_once(run):
    report = run("""
        steps:
          short: {prompt: s}
          first: {model: test/1, prompt: l}
          second: {model: test/1, prompt: "{{ steps.first.text }}"}
          join: {prompt: "{{ steps.short.text }}+{{ steps.second.text }}"}
    """)
    assert [(at, text) for at, _, text in report["calls"] if "+" in text] == [(2, "s+l")]


def test_a_timeout_counts_the_time_before_a_producers_first_wait(load):
    @ctxflow.producer
    async def blocks_then_waits():
        time.sleep(0.1)
        await asyncio.sleep(0.05)

    flow = load("{slots: {a: {use: blocks_then_waits, timeout: 90ms}}, output: '{{ slots.a }}'}")
    assert "timed out" in flow.run().error


def test_a_listener_that_fills_a_slot_starts_no_node_twice(load, produced):
    flow = load("""
        slots:
          first: {use: after, with: {seconds: 0.01}}
          q: {outside: true, required: false}
          reader: {use: after, with: {value: "{{ slots.first }}{{ slots.q }}!"}}
        output: "{{ slots.reader }}"
    """)

    async def main():
        def listen(event):
            if isinstance(event, ctxflow.events.ContextRead) and event.node == "slots.reader":
                handle.fill("q", "Q")

        handle = await flow.astart(on_event=listen)
        return (await handle.result()).output

    assert (asyncio.run(main()), [value for _, value in produced]) == ("v!", ["v", "v!"])
