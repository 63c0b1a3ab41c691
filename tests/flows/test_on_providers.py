"""Every shipped flow, against mocks that enforce each provider's rules."""

import pytest

import ctxflow
from support.command import ROOT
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
        result = flow.run(inputs, model=model, session="s")
        assert (result.error, bool(result.output)) == (None, True)
        assert not [each for each in result.to_dict()["notices"] if "failed" in each]
        ctxflow.finish_background()
    # DeepSeek's refusal of a schema is how ctxflow learns to ask it for plain JSON.
    assert [each for each in providers.refusals if "response_format" not in each] == []
