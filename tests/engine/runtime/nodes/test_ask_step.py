"""Runs that wait for a person. The models here are scripted, so that calls can be counted."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

import ctxflow
from ctxflow.errors import ModelError
from ctxflow.testing import run_cases, save_case
from support.scripted_models import ScriptedReplies

SEND = """
    inputs: {topic: {type: string, default: tea}}
    steps:
      draft: {prompt: "write {{ inputs.topic }}"}
      check: {ask: "Send this?\\n\\n{{ steps.draft.text }}", schema: {enum: ["yes", "no"]}}
      send: {when: steps.check.data == 'yes', prompt: "send {{ steps.draft.text }}"}
"""


@pytest.fixture
def models(monkeypatch):
    """No reply is like an earlier one, so a repeated call would also change its question."""
    monkeypatch.setenv("CTXFLOW_MODEL", "test/m")
    numbers = count(1)

    async def slow(text):
        await asyncio.sleep(0.05)
        return f"slow {text}"

    def broken(_text):
        raise ModelError("scripted fault")

    return ScriptedReplies(m=lambda text: f"{text} #{next(numbers)}", slow=slow, broken=broken)


def answer(flow, result, **answers):
    return flow.run(resume=result.run_id, answers=answers)


def steps_of(result):
    return [each["step"] for each in result.questions]


def test_a_run_waits_and_continues_without_repeating_a_call(load, models, each_store):
    waiting = load(SEND).run()
    assert (waiting.status, waiting.output, waiting.error) == ("waiting", None, None)
    assert [each["text"] for each in waiting.questions] == ["Send this?\n\nwrite tea #1"]
    assert ctxflow.Runs().show("last")["questions"] == waiting.questions

    result = load(SEND).run(resume=waiting.run_id, answers={"check": "yes"}, answered_by="ann")
    assert (result.run_id, result.output) == (waiting.run_id, "send write tea #1 #2")
    assert len(models.calls) == 2
    (given,) = ctxflow.Runs().show("last")["answers"]
    assert (given["answer"], given["by"]) == ("yes", "ann")


def test_branches_that_do_not_depend_on_the_question_finish(load, models):
    flow = load("""
        steps:
          check: {ask: Go on?}
          aside: {model: test/slow, prompt: aside}
          extra: {model: test/slow, prompt: extra, required: false, wait: 1ms}
          after: {prompt: "{{ steps.check }} {{ steps.extra }}"}
          last: {needs: after, prompt: last}
    """)
    waiting = flow.run()
    statuses = {name: each["status"] for name, each in waiting.to_dict()["steps"].items()}
    assert statuses == {"aside": "done", "extra": "done"} | dict.fromkeys(
        ("check", "after", "last"), "waiting"
    )
    assert answer(flow, waiting, check="go").status == "done"
    assert sorted(models.prompts("slow")) == ["aside", "extra"]


def test_a_failure_elsewhere_ends_the_run_and_its_questions(load, models):
    flow = load("steps: {check: {ask: Go?}, b: {model: test/broken, prompt: x, retry: 0}}")
    result = flow.run()
    assert (result.status, result.questions) == ("failed", [])


def test_an_optional_reader_waits_for_a_person_only_if_it_has_a_wait(load, models):
    flow = load("""
        slots: {echo: {value: "{{ steps.check }}", required: false, wait: 10ms}}
        steps:
          check: {ask: Go?}
          patient: {prompt: "patient {{ slots.echo }}"}
          hasty: {prompt: "hasty {{ slots.echo }}", slots: {echo: {wait: 0}}}
    """)
    waiting = flow.run()
    assert waiting.to_dict()["steps"]["hasty"]["slots"] == {"echo": "late"}
    answer(flow, waiting, check="go")
    assert [each.strip() for each in models.prompts("m")] == ["hasty", "patient go"]


def test_several_questions_are_open_in_items_and_sub_flows(load, write, models):
    write(
        "review.yaml",
        """
        inputs: {name: {type: string}}
        steps:
          draft: {prompt: "{{ inputs.name }}"}
          score: {ask: "{{ steps.draft }}?", schema: {type: integer}}
        output: "{{ steps.score.data }}"
        """,
    )
    flow = load("""
        steps:
          all: {for_each: [a, b, c], concurrency: 1, flow: review.yaml, with: {name: "{{ item }}"}}
          plain: {for_each: [x, y], ask: "{{ item }}?"}
        output: {all: "{{ steps.all.text }}", plain: "{{ steps.plain.data }}"}
    """)
    result = flow.run()
    ids = {each["step"]: each["id"] for each in result.questions}
    assert sorted(ids) == [*(f"all[{n}]/score" for n in range(3)), "plain[0]", "plain[1]"]

    result = answer(flow, result, **{ids["all[1]/score"]: "2", "plain[1]": "why"})
    assert {each["id"] for each in result.questions} == {
        ids[step] for step in ("all[0]/score", "all[2]/score", "plain[0]")
    }
    result = answer(flow, result, **{"all[0]/score": 1, "all[2]/score": 3, "plain[0]": "ex"})
    assert result.output == {"all": "1\n\n2\n\n3", "plain": ["ex", "why"]}
    assert len(models.calls) == 3


def test_each_round_of_a_loop_asks_again_and_may_read_an_outer_answer(load, models):
    flow = load("""
        steps:
          tone: {ask: Which tone?}
          loop:
            repeat:
              max: 5
              until: steps.ok.data
              steps:
                draft: {prompt: "{{ steps.tone }}"}
                ok: {ask: Good?, needs: draft, schema: {type: boolean}}
        output: "{{ steps.loop.draft.text }}"
    """)
    result = answer(flow, flow.run(), tone="calm")
    first = result.questions[0]["id"]
    result = answer(flow, result, **{first: "no"})
    assert steps_of(result) == ["loop[2]/ok"]
    with pytest.raises(ctxflow.NotReadyError, match="a second answer changes nothing"):
        answer(flow, result, **{first: "yes"})
    assert answer(flow, result, **{"loop[2]/ok": "yes"}).output == "calm #2"


@pytest.mark.parametrize(
    ("schema", "given", "value"),
    [
        ("{enum: ['yes', 'no']}", " ＹＥＳ ", "yes"),
        ("{enum: [1, 2]}", "2", 2),
        ("{type: integer}", "１２", 12),
        ("{type: string}", "007", "007"),
        ("{type: boolean}", "no", False),
        ("{type: boolean}", "Y", True),
        ("{type: boolean}", "否", False),
        ("{type: number}", 0, 0),
        ("{type: object, required: [a]}", '{"a": "花生"}', {"a": "花生"}),
        ("{type: string}", "", ""),
    ],
)
def test_an_answer_is_read_as_its_schema_wants(load, schema, given, value):
    flow = load(f"steps: {{q: {{ask: A?, schema: {schema}}}}}\noutput: '{{{{ steps.q.data }}}}'")
    output = answer(flow, flow.run(), q=given).output
    assert (output, type(output)) == (value, type(value))


@pytest.mark.parametrize(
    ("schema", "given", "reason"),
    [
        (", schema: {enum: [a, b]}", "c", "'c' is not one of"),
        (", schema: {type: integer, maximum: 5}", "7", "7 is greater than the maximum of 5"),
        (", schema: {type: object, required: [a]}", "{}", "'a' is a required property"),
        ("", "  ", "is empty"),
        ("", ["a"], "must be text"),
    ],
)
def test_a_wrong_answer_is_refused_and_the_run_still_waits(load, schema, given, reason):
    flow = load(f"steps: {{q: {{ask: A?{schema}}}}}")
    waiting = flow.run()
    with pytest.raises(ctxflow.InputError, match=reason):
        answer(flow, waiting, q=given)
    record = ctxflow.Runs().show("last")
    assert (record["status"], record["attempts"]) == ("waiting", 1)


def test_of_answers_at_the_same_moment_one_is_taken(load, models, each_store):
    flow = load(SEND)
    waiting = flow.run()

    def attempt(text):
        try:
            return answer(flow, waiting, check=text).to_dict()["steps"]["check"]["text"]
        except ctxflow.NotReadyError:
            return None

    with ThreadPoolExecutor(6) as pool:
        (taken,) = filter(None, pool.map(attempt, ["yes", "no"] * 3))
    assert [each["answer"] for each in ctxflow.Runs().show("last")["answers"]] == [taken]


def test_the_time_limit_runs_from_the_first_asking(load, models):
    flow = load("""
        steps:
          a: {ask: A?, timeout: 2d, default: later}
          b: {ask: B?}
        output: "{{ steps.a }} {{ steps.b }}"
    """)
    first = flow.run()
    models.ahead = 86400
    second = answer(flow, first, b="now")
    assert second.questions == first.questions[:1]
    models.ahead = 2 * 86400 + 1
    with pytest.raises(ctxflow.NotReadyError, match=r"time to answer .* has passed"):
        answer(flow, second, a="too late")
    result = flow.run(resume=first.run_id)
    assert result.output == "later now"
    assert "nobody answered in 2d" in result.to_dict()["notices"][0]


def test_without_a_default_the_step_fails_in_time_and_can_be_asked_again(load, models):
    flow = load("steps: {a: {ask: A?, timeout: 3h}}")
    waiting = flow.run()
    models.ahead = 3 * 3600 + 1
    assert "nobody answered in 3h" in flow.run(resume=waiting.run_id).error
    assert answer(flow, flow.run(resume=waiting.run_id), a="here").output == "here"


def test_what_failed_before_the_question_is_not_tried_again(load, models):
    flow = load("""
        steps:
          maybe: {model: test/broken, prompt: x, retry: 0, required: false, wait: 5s}
          check: {ask: "Go? {{ steps.maybe }}"}
    """)
    assert answer(flow, flow.run(), check="go").output == "go"
    assert len(models.calls) == 1


def test_a_reply_with_a_password_is_not_asked_for_again(load, models):
    flow = load(SEND)
    models.replies["secretive"] = lambda _text: "postgres://ann:hunter2hunter2@db/x"
    waiting = flow.run(model="test/secretive")
    before = len(models.calls)
    assert answer(flow, waiting, check="no").status == "done"
    assert len(models.calls) == before


def test_an_answer_is_not_used_for_a_question_that_an_edit_has_changed(load, models):
    waiting = load(SEND).run()
    result = answer(load(SEND.replace("write", "shout")), waiting, check="yes")
    assert [each["text"] for each in result.questions] == ["Send this?\n\nshout tea #2"]


def test_a_waiting_run_outlives_its_retention_and_pruning(load, monkeypatch, each_store):
    monkeypatch.setenv("CTXFLOW_KEEP_RUNS", "1h")
    flow, runs, real = load("steps: {a: {ask: A?}}"), ctxflow.Runs(), time.time
    waiting = flow.run()
    monkeypatch.setattr(time, "time", lambda: real() + 400 * 86400)
    assert runs.prune(older_than=0) == 0
    assert [each["expires_at"] for each in runs.list(waiting=True)] == [None]
    assert answer(flow, waiting, a="x").output == "x"
    assert runs.prune() == 0
    monkeypatch.setattr(time, "time", lambda: real() + 401 * 86400)
    assert runs.prune() == 1


def test_a_cancelled_run_takes_no_answer(load, each_store):
    flow = load("steps: {a: {ask: A?}}")
    waiting = flow.run()
    ctxflow.Runs().cancel(waiting.run_id)
    record = ctxflow.Runs().show("last")
    assert (record["status"], record["questions"]) == ("interrupted", [])
    assert record["expires_at"]
    with pytest.raises(ctxflow.NotReadyError, match="not waiting"):
        answer(flow, waiting, a="x")


def test_the_turn_is_saved_once_the_run_is_done_and_deleted_with_its_user(load):
    flow = load("""
        inputs: {q: {type: string}}
        conversation: {input: q, keep_failed: true}
        steps: {a: {ask: "{{ inputs.q }}?"}}
    """)
    stored = ctxflow.UserContext("ann", "s")
    first, second = (flow.run({"q": text}, user="ann", session="s") for text in "12")
    assert stored.show()["turns"] == []
    answer(flow, first, a="one")
    assert [each["content"] for each in stored.show()["turns"]] == ["1", "one"]
    stored.delete()
    with pytest.raises(ctxflow.InputError, match="no record"):
        answer(flow, second, a="two")


def test_a_given_history_is_still_there_after_the_wait(load):
    flow = load("""
        slots: {h: {use: history, needs: a}}
        steps: {a: {ask: A?}}
        output: "{{ slots.h }}"
    """)
    waiting = flow.run(history=[{"role": "user", "content": "I like tea"}])
    assert "I like tea" in answer(flow, waiting, a="x").output


def test_an_upload_is_still_there_after_the_wait(write, models, tmp_path):
    path = write(
        "flow.yaml",
        """
        inputs: {f: {type: file}}
        slots: {text: {use: file, with: {path: "{{ inputs.f }}"}, needs: b}}
        steps:
          about: {prompt: "{{ inputs.f }}"}
          a: {ask: "{{ steps.about }} {{ inputs.f }}"}
          b: {ask: B?, needs: a}
        output: "{{ slots.text }}"
        """,
    )
    flow, upload = ctxflow.load(path, confined=True), write("uploads/名单.txt", "Ann, Bo")
    result = flow.run({"f": str(upload)})
    upload.unlink()
    result = answer(flow, answer(flow, result, a="x"), b="y")
    assert (result.output, len(models.calls)) == ("Ann, Bo", 1)
    assert not list((tmp_path / "home").rglob("名单.txt"))
    assert flow.run(replay=result.run_id).output == "Ann, Bo"


def test_remembered_inputs_are_as_they_were_before_the_wait(load, write, models):
    flow = load("""
        inputs:
          asks: {type: boolean, default: true}
          tone: {type: string, remember: session}
          f: {type: file, remember: session}
        slots: {text: {use: file, with: {path: "{{ inputs.f }}"}, needs: first}}
        steps:
          first: {prompt: "{{ inputs.tone }}"}
          a: {when: inputs.asks, ask: "{{ steps.first }} {{ inputs.f }}"}
          b: {ask: B?, needs: a}
        output: "{{ inputs.tone }} {{ slots.text }}"
    """)

    def remember(tone, text):
        flow.run({"asks": False, "tone": tone, "f": str(write("f.txt", text))}, session="s")

    remember("calm", "old")
    waiting = flow.run(session="s")
    remember("loud", "new")
    assert answer(flow, answer(flow, waiting, a="x"), b="y").output == "calm old"
    assert len(models.calls) == 3
    assert flow.run({"asks": False}, session="s").output == "loud new"


def test_an_input_with_a_password_does_not_keep_the_run_from_being_answered(load, models):
    flow = load(SEND)
    result = answer(flow, flow.run({"topic": "ftp://ann:hunter2@files"}), check="yes")
    assert result.output == "send write ftp://ann:***@files #1 #2"
    assert "in place of what looked like a credential" in result.to_dict()["notices"][0]


def test_a_masked_answer_is_pointed_out_after_the_next_wait(load):
    flow = load("steps: {a: {ask: A?}, b: {ask: B?, needs: a}}")
    result = answer(flow, answer(flow, flow.run(), a="ftp://ann:hunter2@files"), b="x")
    assert "in place of what looked like a credential" in result.to_dict()["notices"][0]


def test_a_block_that_was_tried_again_goes_on_with_its_last_try(load, write, models):
    write(
        "inner.yaml",
        """
        steps:
          draft: {prompt: write}
          check: {ask: "{{ steps.draft }}", schema: {type: integer}}
          share: {prompt: "{{ 6 // steps.check.data }} of {{ steps.draft }}"}
        """,
    )
    flow = load("steps: {sub: {flow: inner.yaml, retry: {times: 1, delay: 1ms}}}")
    for last, ending in (("3", ("done", "2 of write #2 #3")), ("0", ("failed", None))):
        second = answer(flow, flow.run(), **{"sub/check": "0"})
        result = answer(flow, second, **{"sub/check": last})
        assert (result.status, result.output) == ending
    assert len(models.calls) == 5


def test_time_in_which_the_run_is_busy_does_not_count_towards_the_limit(load):
    async def slow(text):
        await asyncio.sleep(1.6)
        return text

    ScriptedReplies(slow=slow)
    flow = load("""
        steps:
          a: {ask: A?, timeout: 1.5s, default: nobody}
          aside: {model: test/slow, prompt: aside}
        output: "{{ steps.a }} {{ steps.aside }}"
    """)
    assert answer(flow, flow.run(), a="me").output == "me aside"


def test_a_question_that_the_run_has_ended_without_is_pointed_out(load, write, models):
    write("inner.yaml", "steps: {a: {ask: A?}}")
    result = load("""
        steps:
          extra: {flow: inner.yaml, required: false, wait: 0}
          main: {model: test/slow, prompt: main}
          last: {prompt: "{{ steps.main }}{{ steps.extra }}"}
    """).run()
    assert result.status == "done"
    assert "`extra/a` got no answer" in result.to_dict()["notices"][-1]


def test_an_answer_that_a_changed_question_leaves_unused_is_pointed_out(load):
    waiting = load("steps: {a: {ask: A?}}").run()
    result = answer(load("steps: {a: {ask: B?}}"), waiting, a="x")
    assert "the answer was not used" in result.to_dict()["notices"][-1]


def test_a_run_without_a_record_cannot_wait(load):
    assert "not recorded" in load("steps: {a: {ask: A?}}").run(record=False).error


def test_a_function_can_answer_and_is_told_why_it_was_refused(load, models):
    given, problems = ["maybe", "yes"], []

    def ask(question, problem):
        problems.append(problem)
        return given.pop(0)

    assert load(SEND).run(ask=ask).output == "send write tea #1 #2"
    assert problems == [None, "the answer does not fit: 'maybe' is not one of ['yes', 'no']"]


def test_a_function_that_is_too_slow_gets_the_default(load):
    flow = load("steps: {a: {ask: A?, timeout: 20ms, default: none given}}")
    assert flow.run(ask=lambda *_: asyncio.sleep(60)).output == "none given"


def test_a_replay_and_a_saved_case_use_the_recorded_answers(load, models, tmp_path):
    flow = load(SEND)
    waiting = flow.run()
    assert "waiting for an answer" in flow.run(replay=waiting.run_id).error
    result = answer(flow, waiting, check="yes")
    assert flow.run(replay=result.run_id).output == result.output
    assert len(models.calls) == 2
    assert flow.run(replay=result.run_id, model="test/other").output == "re: send re: write tea"
    assert "value: 'yes'" in save_case(result.run_id).read_text()
    assert [each.failures for each in run_cases(tmp_path / "flow.yaml")] == [()]


def test_cases_script_answers(write):
    flow = write(
        "f.yaml", "steps: {a: {ask: A?, schema: {type: integer}, timeout: 1h, default: 5}}"
    )
    write(
        "f.test.yaml",
        """
        cases:
          given: {answers: {a: 0}, expect: {output: "0", steps: {a: {question: A?}}}}
          late: {answers: {a: {timeout: true}}, expect: {output: "5"}}
          wrong: {answers: {a: many}}
          missing: {}
          unused: {answers: {a: [1, 2]}}
        """,
    )
    given, late, wrong, missing, unused = ("".join(each.failures) for each in run_cases(flow))
    assert given == late == ""
    assert "'many' is not of type 'integer'" in wrong
    assert "add one under `answers`" in missing
    assert "never asked for" in unused


def test_a_dry_run_asks_nobody(load):
    report = load(SEND).run(dry_run=True, model="echo").to_dict()
    assert (report["status"], report["questions"]) == ("done", [])


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("a: {ask: A?, required: false}", "cannot be optional"),
        ("a: {ask: A?, retry: 2}", "takes no `retry`"),
        ("a: {ask: A?, cache: true}", "`cache` works only together with"),
        ("a: {ask: A?, schema: {enum: [x]}, default: y}", "the default answer does not fit"),
        ("a: {prompt: A, default: y}", "`default` works only together with `ask`"),
        ("a: {ask: A?}, b: {prompt: B, relay: true}", "a flow that relays cannot wait"),
        ("a: {ask: '{{ steps.nope }}'}", "unknown step `nope`"),
    ],
)
def test_validation(load, steps, message):
    with pytest.raises(ctxflow.FlowError, match=message):
        load(f"steps: {{{steps}}}")
