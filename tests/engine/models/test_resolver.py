import pytest

import ctxflow


def chosen(flow, **options):
    steps = flow.run(dry_run=True, **options).to_dict()["steps"]
    return [step["model"] for step in steps.values()]


def test_the_default_comes_from_option_flow_environment_config_then_embedded(
    load, write, monkeypatch
):
    flow = load(
        "models: {cold: {temperature: 0}}\nsteps: {a: {prompt: x}, b: {model: cold, prompt: x}}"
    )
    assert chosen(flow) == ["local/HuggingFaceTB/SmolLM2-360M-Instruct"] * 2
    write("home/config.yaml", "model: from/config")
    assert chosen(flow) == ["from/config"] * 2
    monkeypatch.setenv("CTXFLOW_MODEL", "from/environment")
    assert chosen(flow) == ["from/environment"] * 2
    flow = load("models: {default: from/flow}\nsteps: {a: {prompt: x}}")
    assert chosen(flow) == ["from/flow"]
    assert chosen(flow, model="from/option") == ["from/option"]


def test_an_alias_is_replaced_alone(load):
    flow = load(
        "models: {small: a/s, default: a/d}\nsteps: {a: {model: small, prompt: x}, b: {prompt: x}}"
    )
    assert chosen(flow, model={"small": "echo"}) == ["echo", "a/d"]
    assert chosen(flow, model="small") == ["a/s", "a/s"]
    with pytest.raises(ctxflow.InputError, match="did you mean `small`"):
        flow.run(model={"smal": "echo"})
    for odd in (3, ["a"], {1: "a"}, ""):
        with pytest.raises(ctxflow.InputError):
            flow.run(model=odd)


def test_a_faulty_config_is_reported_at_its_line_before_anything_runs(load, write):
    write("home/config.yaml", "\n# mine\nmodle: a/b")
    with pytest.raises(ctxflow.InputError, match=r"config.yaml:2:1: error: unknown key `modle`"):
        load("steps: {a: {prompt: x}}").run()
