"""Runs every shipped flow against mocks that enforce each provider's rules."""

import json

import pytest

import ctxflow
from support.command import ROOT
from support.command import ctxflow as command
from support.model_server import reply
from support.providers import Providers

FLOWS = sorted(each.stem for each in (ROOT / "flows").glob("*.yaml") if ".test" not in each.name)
MODELS = [
    *("openai/gpt-5.6", "openai/responses/gpt-5.6", "deepseek/deepseek-v4-pro"),
    *("anthropic/claude-opus-5-5", "gemini/gemini-3.8-flash"),
]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", FLOWS)
def test_it_completes_two_turns(server, monkeypatch, name, model):
    provider = model.partition("/")[0].upper()
    monkeypatch.setenv(f"{provider}_API_BASE", server.url)
    server.script = [providers := Providers(rounds=2)]
    flow = ctxflow.load(ROOT / f"flows/{name}.yaml")
    inputs = flow.read_inputs(ROOT / "flows" / name / "inputs.json")
    for _ in range(2):
        result = flow.run(inputs, model=model, session="s", ask=lambda *_: "yes")
        assert (result.error, bool(result.output)) == (None, True)
        assert not [each for each in result.to_dict()["notices"] if "failed" in each]
        ctxflow.finish_background()
    # DeepSeek's refusal of a schema is how ctxflow learns to ask it for plain JSON.
    assert [each for each in providers.refusals if "response_format" not in each] == []


SLUGIFY = "slugify.py\n```python\ndef slugify(title):\n    return title.lower()\n```"
AVERAGE = "stats.py\n```python\ndef average(values):\n    return sum(values) / len(values)\n```"


@pytest.mark.parametrize(
    ("name", "code", "expected"),
    [
        ("issue-to-code", SLUGIFY, "def slugify"),
        ("review-to-fix", AVERAGE, "def average"),
        ("code-review", "", '"findings": ['),
        ("router", "", "A short reply."),
    ],
)
def test_a_flow_with_checked_output_is_repaired_and_completes(model, name, code, expected):
    """The scripted model's first reply is cut off, and its later ones pass."""

    def respond(handler):
        wants_json = "JSON Schema" in handler.body["messages"][0]["content"]
        (Providers() if wants_json or not code else reply(code))(handler)

    model.script = [reply("```python\ndef (", finish="length"), respond]
    inputs = ROOT / "flows" / name / "inputs.json"
    done = command("run", ROOT / f"flows/{name}.yaml", "--inputs", inputs, "--json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert expected in json.dumps(report["output"])
    checked = [step["checked"] for step in report["steps"].values() if "checked" in step]
    assert [bool(each["findings"]) for each in max(checked, key=len)] == [True, False]
