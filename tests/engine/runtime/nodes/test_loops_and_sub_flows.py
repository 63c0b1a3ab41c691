"""`for_each`, `repeat`, sub-flows and a run's limits, on a virtual clock."""

import pytest

import ctxflow
from ctxflow.data.messages import Reply
from support.conversations import said
from support.scripted_models import ScriptedReplies, TimedModels
from support.virtual_time import declare_after, virtually


def run(flow, inputs=None, **options):
    result = virtually(flow.arun(inputs, **options))
    return result, result.to_dict()


def times(models):
    return [(round(at, 6), text) for at, _, text in models.calls]


SLOW_ITEM = """
inputs: {n: {type: number}}
slots: {s: {use: after, with: {seconds: "{{ inputs.n }}", value: "{{ inputs.n }}"}}}
steps: {say: {model: test/0, prompt: "got {{ 6 // slots.s }}"}}
"""


def over(items, more=""):
    return f"""
        steps:
          each: {{for_each: {items}, flow: item.yaml, with: {{n: "{{{{ item }}}}"}}, {more}}}
        output: "{{{{ steps.each.results }}}}"
    """


@pytest.fixture
def item(write):
    write("item.yaml", SLOW_ITEM)
    return declare_after()


def test_items_that_finish_in_reverse_give_results_in_order(load, item):
    flow = load(over("[3, 2, 1]"))
    models = TimedModels()
    result, report = run(flow)
    assert result.output == ["got 2", "got 3", "got 6"]
    assert times(models) == [(1, "got 6"), (2, "got 3"), (3, "got 2")]
    assert report["steps"]["each[2]/say"]["text"] == "got 6"


def test_no_more_items_than_the_concurrency_run_at_once(load, item):
    flow = load(over("[3, 1, 1, 1, 1]", "concurrency: 2"))
    TimedModels()
    run(flow)
    assert [at for at, _ in item] == [0, 0, 1, 2, 3]


@pytest.mark.parametrize(
    ("policy", "results"), [("skip", ["got 6", "got 3"]), ("keep", ["got 6", None, "got 3"])]
)
def test_a_failed_item_can_be_left_out_and_is_reported(load, item, policy, results):
    flow = load(over("[1, 0, 2]", f"on_error: {policy}"))
    TimedModels()
    result, report = run(flow)
    assert result.output == results
    assert [(each["index"], each["item"]) for each in report["steps"]["each"]["errors"]] == [(1, 0)]
    assert "went without 1 of 3 items; item [1] failed" in report["notices"][0]


def test_a_failed_item_fails_the_step_starts_no_more_and_lets_the_others_finish(load, item):
    flow = load(over("[2, 0, 1]", "concurrency: 2"))
    TimedModels()
    result, report = run(flow)
    assert result.error.startswith("step `each` failed: item [1] of 3: step `say` failed:")
    assert report["steps"]["each[0]"]["status"] == "done"
    assert "each[2]" not in report["steps"]


@pytest.mark.parametrize(
    ("items", "outcome"),
    [
        ("inputs.absent", []),
        ('["{{ 1 + 1 }}", b]', ["2", "b"]),
        ("\"'text'\"", "must give a list"),
        ("range(10001)", "over the limit"),
    ],
)
def test_what_for_each_takes(load, items, outcome):
    result = load(f"""
        inputs: {{absent: {{type: array, required: false}}}}
        steps:
          each:
            for_each: {items}
            prompt: "{{{{ item }}}}"
        output: "{{{{ steps.each.results }}}}"
    """).run(model="echo")
    assert outcome in result.error if result.error else result.output == outcome


def test_an_optional_slot_is_waited_for_once_and_later_items_see_it(load):
    declare_after()
    flow = load("""
        slots: {late: {use: after, with: {seconds: 2.5}, required: false, wait: 1s}}
        steps:
          each:
            for_each: [a, b, c]
            concurrency: 1
            model: test/1
            prompt: "{{ item ~ slots.late }}"
    """)
    models = TimedModels()
    assert run(flow)[0].output == "a\n\nb\n\ncv"
    assert [at for at, _ in times(models)] == [1, 2, 3]


LOOP = """
slots: {{outer: {{use: after, with: {{seconds: 5, value: O}}}}}}
steps:
  loop:
    repeat:
      max: {most}
      until: steps.write.text | length >= 3
      {more}
      slots: {{inner: {{use: after, with: {{value: "{{{{ loop.round }}}}"}}}}}}
      steps:
        write:
          model: test/1
          prompt: >-
            {{% for _ in [1] %}}{{{{ loop.previous.write.text }}}}{{% endfor -%}}
            {{{{ slots.inner }}}}
        judge: {{model: test/0, prompt: "{{{{ slots.outer }}}}{{{{ steps.write.text }}}}"}}
output: "{{{{ steps.loop.write.text }}}} {{{{ steps.loop.text }}}} {{{{ steps.loop.rounds }}}}"
"""


def test_a_loop_refills_its_slots_and_each_step_waits_only_for_what_it_reads(load):
    calls = declare_after()
    flow = load(LOOP.format(most=9, more=""))
    models = TimedModels()
    result, report = run(flow)
    assert result.output == "123 O123 3"
    assert times(models)[:3] == [(0, "1"), (5, "O1"), (5, "12")]
    assert [value for _, value in calls] == ["O", 1, 2, 3]
    assert report["steps"]["loop[2]/write"]["slots"] == {"inner": "filled"}


def test_at_its_maximum_a_loop_fails_or_keeps_its_last_round(load):
    declare_after()
    failing, keeping = (load(LOOP.format(most=2, more=more)) for more in ("", "on_max: keep"))
    TimedModels(), TimedModels()
    assert "`until` was still false after 2 rounds" in run(failing)[0].error
    result, report = run(keeping)
    assert (result.output, "keeps its last round" in report["notices"][0]) == ("12 O12 2", True)


def test_a_failed_slot_outside_a_loop_fails_the_step_inside_that_requires_it(load):
    declare_after()
    flow = load(LOOP.format(most=2, more="").replace("value: O", "fail: 1"))
    TimedModels()
    assert "in round 1, slot `outer`, which step `judge` requires, failed" in run(flow)[0].error


def test_loops_nest(load):
    result = load("""
        steps:
          each:
            for_each: [a, b]
            repeat:
              max: 2
              steps:
                inner:
                  for_each: "[item ~ loop.round]"
                  prompt: "{{ loop.previous.inner.text }}{{ item }}"
    """).run(model="echo")
    assert result.output == "a1a2\n\nb1b2"
    assert result.to_dict()["steps"]["each[1][2]/inner[0]"]["text"] == "b1b2"


SUB = """
inputs: {early: {type: string}, late: {type: string}, tone: {type: string, default: dry}}
slots:
  fixed: {use: after, with: {seconds: 3, value: "{{ inputs.tone }}"}}
  by_slot: {use: after, with: {value: "{{ inputs.early }}!"}}
  by_step: {use: after, with: {value: "{{ inputs.late }}!"}}
steps:
  say: {prompt: "{{ slots.fixed }} {{ slots.by_slot }} {{ slots.by_step }} {{ run.agent }}"}
output: {said: "{{ steps.say.text }}", user: "{{ run.user }}"}
"""
CALLER = """
models: {default: test/4}
slots: {fixed: {use: after, with: {seconds: 1, value: E}}}
steps:
  first: {prompt: L}
  sub:
    flow: parts/sub.yaml
    with: {early: "{{ slots.fixed }}", late: "{{ steps.first.text }}"}
output: "{{ steps.sub.output }}"
"""


def test_a_sub_flows_slots_start_as_soon_as_their_own_inputs_are_known(load, write):
    calls = declare_after()
    write("parts/sub.yaml", SUB)
    flow = load(CALLER)
    models = TimedModels()
    result, report = run(flow, user="u1")
    assert result.output == {"said": "dry E! L! sub", "user": "u1"}
    assert sorted(calls) == [(0, "E"), (0, "dry"), (1, "E!"), (4, "L!")]
    assert models.calls[1][:2] == (4, "test/4")
    assert (report["usage"]["output_tokens"], report["slots"]["sub/fixed"]["end_ms"]) == (4, 3000)


def test_a_sub_flow_that_is_not_called_calls_no_model(load, write):
    declare_after()
    write("parts/sub.yaml", SUB)
    flow = load(CALLER.replace("  sub:\n", "  sub:\n    when: false\n"))
    models = TimedModels()
    result, report = run(flow)
    assert (result.status, result.output, len(models.calls)) == ("done", None, 1)
    assert report["steps"]["sub/say"]["status"] == "skipped"


def test_the_user_can_pick_a_model_for_a_sub_flows_alias(load, write):
    write("sub.yaml", "models: {own: {}}\nsteps: {s: {model: own, prompt: x}}")
    flow = load("steps: {sub: {flow: sub.yaml}}")
    models = TimedModels()
    run(flow, model="test/1"), run(flow, model={"own": "test/2"})
    assert [name for _, name, _ in models.calls] == ["test/1", "test/2"]


def test_a_sub_flow_keeps_its_callers_server_and_fallbacks(load, write):
    write("sub.yaml", "models: {default: {temperature: 0}}\nsteps: {s: {prompt: x}}")
    flow = load("""
        models: {default: {model: test/1, fallbacks: [spare]}, spare: test/2}
        steps: {sub: {flow: sub.yaml}}
    """)
    models = TimedModels(faults={"test/1": [ctxflow.ModelError("scripted fault")]})
    assert run(flow)[0].output == "x"
    assert [name for _, name, _ in models.calls] == ["test/1", "test/2"]


def test_a_sub_flows_timeout_and_retry_apply_to_the_whole_of_it(load, write):
    write("sub.yaml", "steps: {s: {model: test/5, prompt: x}}")
    flow = load("steps: {sub: {flow: sub.yaml, timeout: 2s, retry: {times: 1, delay: 0}}}")
    models = TimedModels()
    assert "timed out after 2s" in run(flow)[0].error
    assert times(models) == [(0, "x"), (2, "x")]


def test_when_the_run_fails_calls_inside_finish_and_no_more_start(load):
    flow = load("""
        steps:
          each: {for_each: [a, b, c], concurrency: 2, model: test/3, prompt: "{{ item }}"}
          doomed: {model: test/1, prompt: x}
    """)
    models = TimedModels(faults={"test/1": [ctxflow.ModelError("scripted fault")]})
    result, report = run(flow)
    assert result.error == "step `doomed` failed: scripted fault"
    assert [report["steps"][f"each[{n}]"]["text"] for n in (0, 1)] == ["a", "b"]
    assert (len(models.calls), report["steps"]["each"]["status"]) == (3, "cancelled")


def test_nothing_that_a_sub_flow_said_is_saved_if_the_run_fails(load, write):
    write("sub.yaml", "inputs: {q: {}}\nconversation: {input: q}\noutput: fine")
    flow = load("""
        inputs: {n: {type: integer}}
        steps: {sub: {flow: sub.yaml, with: {q: asked}}}
        output: "{{ 1 // inputs.n }}"
    """)
    assert (flow.run({"n": 0}, session="s").status, said()) == ("failed", [])
    assert (flow.run({"n": 1}, session="s").status, said()) == ("done", ["asked", "fine"])


def test_a_dry_run_shows_each_item_and_one_round(load):
    report = load("""
        steps:
          each: {for_each: [a, b], prompt: "{{ item }}"}
          again: {for_each: steps.each.results, prompt: "{{ item.text }}"}
          loop: {repeat: {max: 3, until: false, steps: {s: {prompt: "round {{ loop.round }}"}}}}
    """).run(dry_run=True).to_dict()  # fmt: skip
    shown = {n: s["messages"][0]["content"] for n, s in report["steps"].items() if "messages" in s}
    assert shown == {
        "each[0]": "a",
        "each[1]": "b",
        "loop[1]/s": "round 1",
        "again[0]": "<an item of step `again`>",
    }


ENDLESS = """
limits: {limits}
steps:
  each:
    for_each: range(50)
    concurrency: 1
    on_error: skip
    model: test/2
    prompt: x
"""


def test_the_limit_on_time_breaks_off_the_call_in_flight(load):
    flow = load(ENDLESS.format(limits="{time: 5s}"))
    TimedModels()
    result, report = run(flow)
    assert result.error == "the run was stopped: it reached its limit of 5s; raise `limits: {time}`"
    assert report["steps"]["each[2]"]["status"] == "cancelled"


@pytest.mark.parametrize(
    ("limits", "calls", "says"),
    [("{tokens: 305}", 3, "it has used 300 tokens"), ("{cost: 0.035}", 4, "it has spent $0.0400")],
)
def test_no_call_starts_past_a_limit_whatever_the_policy_for_failures(load, limits, calls, says):
    flow = load(ENDLESS.format(limits=limits))
    models = ScriptedReplies(**{"2": lambda prompt: Reply("m", "r", "stop", 60, 40, 0.01)})
    result = flow.run()
    assert (says in result.error, len(models.calls)) == (True, calls)


def test_a_limit_on_cost_says_when_it_cannot_count(load):
    notices = load("limits: {cost: 1}\nsteps: {s: {prompt: x}}").run(model="echo").to_dict()
    assert notices["notices"] == ["the limit on cost leaves out echo, which has no known price"]


@pytest.mark.parametrize(
    ("steps", "says"),
    [
        ("{l: {repeat: {steps: {s: {prompt: x}}}}}", "has no `max`"),
        ("{l: {repeat: {max: 2, until: steps.t.text, steps: {s: {prompt: x}}}}}", "unknown step"),
        ("{l: {repeat: {max: 2, steps: {s: {prompt: '{{ loop.previous.t }}'}}}}}", "no step `t`"),
        ("{l: {repeat: {max: 2, steps: {s: {prompt: '{{ steps.l.s }}'}}}}}", "cycle"),
        ("{l: {repeat: {max: 2, steps: {l: {prompt: x}}}}}", "also a step `l` outside"),
        ("{l: {model: echo, repeat: {max: 2, steps: {s: {prompt: x}}}}}", "the steps inside"),
        ("{s: {prompt: '{{ loop.previous.s }}'}}", "there is no `loop` here"),
        ("{l: {repeat: {max: 2, steps: {s: {prompt: x}}}}, t: {prompt: '{{ steps.s }}'}}", "l.s`"),
        ("{s: {prompt: '{{ item }}'}}", "there is no `item` here"),
        ("{s: {prompt: x, on_error: skip}}", "only together with `for_each`"),
        ("{s: {prompt: x}, t: {prompt: '{{ steps.s.results }}'}}", "has no field `results`"),
        ("{s: {prompt: x, flow: sub.yaml}}", "has both `prompt` and `flow`"),
        ("{s: {flow: gone.yaml}}", "there is no file"),
        ("{s: {flow: flow.yaml}}", "cannot call itself: flow.yaml -> flow.yaml"),
        ("{s: {flow: sub.yaml}}", "needs the input `count`"),
        ("{s: {flow: sub.yaml, with: {cuont: 1}}}", "did you mean `count`"),
        ("{s: {flow: sub.yaml, with: {count: many}}}", "must be a whole number"),
        ("{s: {flow: sub.yaml, with: {count: 3}}}", "cannot be 3; choose from `1`, `2`"),
        (
            "{s: {flow: sub.yaml, with: {count: 1}}, t: {prompt: '{{ steps.s.output.b }}'}}",
            "no `b`",
        ),
        ("{mine: {prompt: x}, s: {flow: nosy.yaml}}", "nosy.yaml:1:13: error: unknown step"),
    ],
)
def test_validate_checks_control_flow(load, write, steps, says):
    write("sub.yaml", "inputs: {count: {type: integer, enum: [1, 2]}}\noutput: {a: x}")
    write("nosy.yaml", 'output: "{{ steps.mine.text }}"')
    with pytest.raises(ctxflow.FlowError) as raised:
        load(f"steps: {steps}")
    assert says in str(raised.value)


def test_the_graph_draws_loops_and_sub_flows_as_boxes(load, write, item):
    drawn = load(LOOP.format(most=2, more="")).graph("dot")
    assert 'subgraph "cluster steps.loop"' in drawn
    assert '"slots.outer" -> "steps.loop/steps.judge";' in drawn
    assert 'label="previous round"' in drawn
    drawn = load(over("[1, 2]")).graph()
    assert ("for each of 2 items" in drawn, "flow: item.yaml" in drawn) == (True, True)


def test_slots_start_ahead_through_two_levels_of_sub_flows(load, write, item):
    write("middle.yaml", """
        inputs: {n: {type: number}}
        steps: {inner: {flow: item.yaml, with: {n: "{{ inputs.n }}"}}}
    """)  # fmt: skip
    flow = load("""
        steps:
          slow: {model: test/5, prompt: x}
          sub: {needs: slow, flow: middle.yaml, with: {n: 1}}
    """)
    TimedModels()
    assert (run(flow)[0].output, item) == ("got 6", [(0, 1)])


def test_an_optional_loop_waits_for_all_that_it_reads(load):
    declare_after()
    flow = load("""
        slots: {s: {use: after, with: {seconds: 1}, required: false}}
        steps:
          loop:
            required: false
            wait: 9s
            repeat: {max: 1, steps: {say: {model: test/0, prompt: "<{{ slots.s }}>"}}}
    """)
    TimedModels()
    assert run(flow)[0].output == "<v>"


def test_a_loop_that_is_tried_again_saves_only_the_try_that_succeeded(load, write):
    write("sub.yaml", "inputs: {q: {}}\nconversation: {input: q}\nsteps: {s: {prompt: x}}")
    flow = load("""
        steps:
          loop:
            retry: {times: 1, delay: 0}
            repeat:
              max: 1
              until: steps.sub.text == "good"
              steps: {sub: {flow: sub.yaml, with: {q: asked}}}
    """)
    replies = ["bad", "good"]
    ScriptedReplies(m=lambda prompt: replies.pop(0))
    report = flow.run(model="test/m", session="s").to_dict()
    assert said() == ["asked", "good"]
    assert report["steps"]["loop[1]/sub/s"]["earlier_tries"][0]["text"] == "bad"


def test_a_cached_step_asks_for_no_repair_once_the_run_has_failed(load):
    flow = load("""
        steps:
          s: {model: test/2, prompt: x, cache: true, checks: [{regex: never}], repairs: 5}
          doomed: {model: test/1, prompt: x}
    """)
    models = TimedModels(faults={"test/1": [ctxflow.ModelError("scripted fault")]})
    assert (run(flow)[0].status, len(models.calls)) == ("failed", 2)


def test_for_each_with_a_schema_lists_the_data(load):
    result = load("""
        steps: {each: {for_each: [1, 2], prompt: "[{{ item }}]", schema: {type: array}}}
        output: "{{ steps.each.data }}"
    """).run(model="echo")
    assert result.output == [[1], [2]]
