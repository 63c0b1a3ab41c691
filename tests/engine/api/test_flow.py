import asyncio
import copy
import json
import pickle
from pathlib import Path

import pytest

import ctxflow
from support.model_server import calling, reply

INPUTS = """
    inputs:
      text: {description: What to say.}
      n: {type: integer, default: 1}
      x: {type: number, required: false}
      flag: {type: boolean, default: false}
      tags: {type: array, default: []}
      file: {type: file, required: false}
    output: "{{ inputs }}"
"""


def test_inputs_get_their_types_and_defaults(load, tmp_path):
    given = {
        "text": "007",
        "n": " １２ ",
        "flag": "Yes",
        "tags": '["a"]',
        "file": Path("flow.yaml"),
    }
    assert load(INPUTS).run(given).output == {
        "text": "007",
        "n": 12,
        "x": None,
        "flag": True,
        "tags": ["a"],
        "file": str(tmp_path / "flow.yaml"),
    }


def test_all_bad_inputs_are_reported_together(load, tmp_path):
    with pytest.raises(ctxflow.InputError) as caught:
        load(INPUTS).run({"flga": 1, "n": True, "x": "nan", "tags": "a,b", "file": "gone"})
    assert str(caught.value).split("\n") == [
        "unknown input `flga`; did you mean `flag`?",
        "input `text` is missing (What to say); give it (on the command line: -i text=VALUE)",
        "input `n` must be a whole number, not true",
        'input `x` must be a number, not the text "nan"',
        'input `tags` must be a list, written as JSON: ["a", "b"], not the text "a,b"',
        f"input `file` names {tmp_path / 'gone'}, which does not exist; check the path",
    ]


def test_concurrent_runs_of_one_flow_see_only_their_own_values(load):
    @ctxflow.producer
    async def slow(n: int):
        await asyncio.sleep((50 - n) / 1000)
        return n

    flow = load("""
        inputs: {n: {type: integer}}
        slots: {a: {use: slow, with: {n: "{{ inputs.n }}"}}}
        steps: {s: {prompt: "{{ run.user }}={{ slots.a }}"}}
    """)

    async def main():
        runs = (flow.arun({"n": n}, model="echo", user=f"u{n}", record=False) for n in range(50))
        return await asyncio.gather(*runs)

    assert [result.output for result in asyncio.run(main())] == [f"u{n}={n}" for n in range(50)]


def test_a_result_is_json_data_and_events_come_in_order(load):
    seen = []
    flow = load("{slots: {a: {value: 1}}, steps: {s: {prompt: '{{ slots.a }}'}}}")
    report = flow.run(model="echo", on_event=seen.append).to_dict()
    assert json.loads(json.dumps(report)) == report
    assert [type(event).__name__ for event in seen if getattr(event, "node", "") == "steps.s"] == [
        *("NodeStarted", "ContextRead", "PromptBuilt", "ModelCalled", "TextStreamed"),
        *("ModelReplied", "NodeFinished"),
    ]


def test_a_listener_that_raises_does_not_end_the_run(load, caplog):
    assert load("output: x").run(on_event=lambda event: 1 / 0).output == "x"
    assert "ZeroDivisionError" in caplog.text


def test_text_is_immutable_and_keeps_its_fields_when_copied():
    text = ctxflow.Text("t", rows=[{"a": 1}])
    with pytest.raises(TypeError):
        text.rows[0]["a"] = 2
    for twin in (copy.deepcopy(text), pickle.loads(pickle.dumps(text))):
        assert (twin, twin.rows) == ("t", [{"a": 1}])


def test_a_dry_run_shows_every_step_and_calls_no_model(load):
    report = (
        load("""
        slots:
          good: {value: G}
          bad: {use: file, with: {path: gone.txt}}
          later: {use: file, with: {path: "{{ steps.plan.code }}"}}
        steps:
          plan: {prompt: "{{ slots.good }} {{ slots.bad }}"}
          write: {when: steps.plan.code, prompt: "{{ steps.plan.text }} {{ slots.later.name }}"}
    """)
        .run(model="nobody/knows", dry_run=True)
        .to_dict()
    )
    assert [step["messages"][0]["content"] for step in report["steps"].values()] == [
        "G <slot `bad`, which failed>",
        "<the reply of step `plan`> <slot `later`, which depends on what a dry run lacks>",
    ]
    assert report["error"].startswith("slot `bad` failed: there is no file")


def test_a_tool_call_in_an_event_is_both_typed_and_a_mapping_even_when_copied(load, model):
    model.script, seen = [calling(("list_files", {})), reply("ok")], []
    load("steps: {s: {prompt: x, tools: [list_files]}}").run(on_event=seen.append)
    event = next(each for each in seen if isinstance(each, ctxflow.events.ModelReplied))
    wire = {"id": "id0", "type": "function", "function": {"name": "list_files", "arguments": "{}"}}
    for twin in (event, copy.deepcopy(event), pickle.loads(pickle.dumps(event))):
        (call,) = twin.reply.tool_calls
        assert (call.name, json.loads(json.dumps(call))) == ("list_files", wire)
