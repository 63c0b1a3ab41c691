"""`params`, `headers`, a step's `reasoning_effort`, and defaults in config.yaml."""

import pytest

import ctxflow
from support.model_server import error, raw, reply
from support.providers import Providers

SECRET = "team-secret-value"


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("TEAM", SECRET)


@pytest.mark.parametrize(
    "name", ["openai/qwen", "dashscope/qwen3-max", "anthropic/claude-opus-4-6"]
)
def test_params_and_headers_reach_the_server_as_written(load, hosted, transport, name):
    hosted.script = [Providers()]
    flow = load("""
        secrets: [TEAM]
        models:
          default:
            params: {enable_thinking: false, top_k: 20, chat_template_kwargs: {a: [1]}}
            headers: {X-Team: "of {{ secrets.TEAM }}", X-Number: 7}
        steps: {s: {prompt: x, params: {top_k: 5}}}
    """)
    assert flow.run(model=name).status == "done"
    (request,) = hosted.requests
    wanted = {"enable_thinking": False, "top_k": 5, "chat_template_kwargs": {"a": [1]}}
    assert {key: request.body[key] for key in wanted} == wanted
    assert (request.headers["x-team"], request.headers["x-number"]) == (f"of {SECRET}", "7")
    assert SECRET not in str(ctxflow.Runs().show("last"))


@pytest.mark.parametrize(
    ("model", "says"),
    [
        ("params: {api_base: x}", "`api_base` cannot be set in `params`"),
        ("params: {api_key: x}", "`api_key` cannot be set in `params`"),
        ("params: {messages: []}", "`messages` cannot be set in `params`"),
        ("headers: {Host: x}", "`Host` cannot be set in `headers`"),
        ("headers: {'X Team': x}", "`X Team` cannot be a name"),
        ("headers: {X: '{{ secrets.TEAM }}'}", "unknown secret `TEAM`"),
        ("headers: {X: '{{ inputs.a }}'}", "only secrets can be filled in here"),
        ("transport: litelm", "did you mean `litellm`?"),
        ("extra_body: {}", "did you mean `params`?"),
    ],
)
def test_a_setting_that_is_not_allowed_is_found_by_validate(write, model, says):
    flow = write("flow.yaml", f"models: {{default: {{{model}}}}}\nsteps: {{s: {{prompt: x}}}}")
    (found,) = ctxflow.validate(flow).diagnostics
    assert says in str(found)


def test_a_secret_cannot_add_a_header(load, model, monkeypatch):
    monkeypatch.setenv("TEAM", "a\r\nX-Evil: 1")
    models = "models: {default: {headers: {X: '{{ secrets.TEAM }}'}}}"
    result = load(f"secrets: [TEAM]\n{models}\nsteps: {{s: {{prompt: x}}}}").run()
    assert ("the header X" in result.error, model.requests) == (True, [])


def test_a_step_has_its_own_reasoning_effort(call, hosted):
    call("gpt-5.6", more="reasoning_effort: low", step="reasoning_effort: high")
    assert hosted.requests[0].body["reasoning_effort"] == "high"


def test_a_fallback_at_another_provider_gets_neither_params_nor_headers(call, hosted):
    more = "params: {top_k: 1}, headers: {X-Team: a}, fallbacks: [dashscope/b, openai/c]"
    call("dashscope/a", error(404), error(404), reply("ok"), more=more)
    sent = [("top_k" in each.body, "x-team" in each.headers) for each in hosted.requests]
    assert sent == [(True, True), (True, True), (False, False)]


def test_config_gives_a_model_defaults_that_a_flow_can_override(load, write, server):
    write(
        "home/config.yaml",
        f"""
        models:
          openai/qwen:
            api_base: {server.url}/v1
            window: 1000
            temperature: 0.3
            params: {{top_k: 20, min_p: 0.1}}
            headers: {{X-Team: "{{{{ secrets.TEAM }}}}"}}
        """,
    )
    flow = load("""
        models: {default: {params: {top_k: 5}}}
        slots: {docs: {value: "{{ 'word ' * 3000 }}", required: false, wait: 1s}}
        steps: {s: {prompt: "{{ slots.docs }}"}}
    """)
    report = flow.run(model="openai/qwen").to_dict()
    (request,) = server.requests
    assert [request.body[key] for key in ("temperature", "top_k", "min_p")] == [0.3, 5, 0.1]
    assert request.headers["x-team"] == SECRET
    assert report["steps"]["s"]["cuts"]["docs"]["tokens_after"] <= 750


def test_configs_headers_go_only_where_a_key_would_and_are_masked(ask, write, server, monkeypatch):
    write("home/config.yaml", "models: {gpt-4o-mini: {headers: {X-Team: '{{ secrets.TEAM }}'}}}")
    ask()
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    report = ask(error(400, f"bad team {SECRET}"))
    assert [each.headers.get("x-team") for each in server.requests] == [None, SECRET]
    assert "(bad team ***)" in report["error"]
    monkeypatch.delenv("TEAM")
    assert "need a secret: set TEAM" in ask()["error"]


def test_headers_that_config_gives_with_an_address_go_to_no_other(ask, write, server):
    write(
        "home/config.yaml",
        f"""
        endpoints: [{{api_base: "{server.url}/v1", provider: openai}}]
        models: {{gpt-4o-mini: {{api_base: "{server.url}/own", headers: {{X-Team: a}}}}}}
        """,
    )
    assert (ask()["output"], "x-team" in server.requests[0].headers) == ("ok", False)


def test_headers_do_not_follow_a_redirect(ask, server):
    moved = raw(status=307, headers={"Location": server.url.replace("127.0.0.1", "localhost")})
    assert "HTTP 307" in ask(moved, reply("ok"), more="headers: {X-Team: a}")["error"]
    assert ask(moved, reply("ok"))["output"] == "ok"
    assert "authorization" not in server.requests[-1].headers


def test_changed_defaults_miss_the_cache_but_do_not_break_a_replay(load, write, model):
    flow = load("steps: {s: {prompt: x, cache: true}}")
    first = flow.run()
    write("home/config.yaml", "models: {openai/scripted: {params: {top_k: 1}}}")
    assert (flow.run().output, flow.run(replay=first.run_id).output) == ("ok", "ok")
    assert len(model.requests) == 2


def test_an_error_in_config_is_reported_with_its_location(load, write):
    write("home/config.yaml", "models:\n  openai/m:\n    params: {model: other}\n    windw: 3")
    with pytest.raises(ctxflow.InputError) as caught:
        load("steps: {s: {prompt: x}}").run(model="echo")
    assert "config.yaml:3:14: error: `model` cannot be set" in str(caught.value)
    assert "did you mean `window`?" in str(caught.value)
