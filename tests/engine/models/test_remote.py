"""Calls, keys and faults on each transport, over real HTTP to a scripted server."""

import time
from email.utils import formatdate

import pytest

from ctxflow import events
from ctxflow.models.providers import PROVIDERS
from support.model_server import error, free_port, raw, reply

KEY = "sk-the-users-own-key"
KEY_ONLY_PROVIDERS = [name for name, rules in PROVIDERS.items() if rules.key_only]


pytestmark = pytest.mark.usefixtures("transport")


def test_a_reply_streams_and_is_counted_and_priced(ask, server):
    seen = []
    report = ask(
        reply("Hel", "lo", usage=(1000, 500)),
        more="temperature: 0.5, max_output_tokens: 9",
        step="temperature: 0",
        on_event=seen.append,
    )
    (request,) = server.requests
    assert [e.text for e in seen if isinstance(e, events.TextStreamed)] == ["Hel", "lo"]
    assert request.body["messages"] == [
        {"role": "system", "content": "S"},
        {"role": "user", "content": "你好"},
    ]
    assert (request.body["temperature"], request.body["max_tokens"]) == (0, 9)
    assert report["output"] == "Hello"
    assert report["usage"] == {
        "input_tokens": 1000,
        "output_tokens": 500,
        "cached_input_tokens": 0,
        "cache_write_tokens": 0,
        "reasoning_tokens": 0,
        "cost_usd": pytest.approx(1000 * 0.15e-6 + 500 * 0.6e-6),
        "unpriced_models": [],
        "unfinished_calls": 0,
    }


@pytest.mark.parametrize(
    "unknown", ["openai/my-own", "openai/claude-opus-9-9", "openai/gpt-4o-mini-x"]
)
def test_one_model_without_a_price_makes_the_total_unknown(load, server, monkeypatch, unknown):
    monkeypatch.setenv("OPENAI_API_BASE", server.url)
    flow = load(
        f"steps: {{a: {{model: gpt-4o-mini, prompt: a}}, b: {{model: {unknown}, prompt: b}}}}"
    )
    report = flow.run().to_dict()
    assert report["steps"]["a"]["usage"]["cost_usd"] > 0
    assert (report["usage"]["cost_usd"], report["usage"]["unpriced_models"]) == (None, [unknown])


@pytest.mark.parametrize("fault", [error(429), error(500), error(503), reply("half", finish=None)])
def test_a_passing_fault_is_retried_exactly_as_often_as_the_step_says(ask, server, fault):
    assert ask(fault, fault, reply("whole"))["output"] == "whole"
    assert "(tried 3 times)" in ask(fault)["error"]
    assert len(server.requests) == 6


@pytest.mark.parametrize(
    "header", [lambda: "1", lambda: formatdate(time.time() + 2.2, usegmt=True)]
)
def test_retry_after_is_obeyed(ask, server, header):
    ask(lambda handler: error(429, headers={"Retry-After": header()})(handler), reply("ok"))
    assert server.requests[1].at - server.requests[0].at >= 1


@pytest.mark.parametrize(
    ("fault", "says"),
    [
        (error(401, "Incorrect API key"), "no key is sent to a server that only the flow names"),
        (error(404, "The model does not exist"), "unknown model `openai/gpt-4o-mini` at http"),
        (error(400, "Model Not Exist"), "check the name"),
        (error(400, "This model's maximum context length is 8 tokens"), "a larger window"),
        (error(429, "You exceeded your current quota", code="insufficient_quota"), "out of credit"),
        (error(429, headers={"Retry-After": "3600"}), "asks for a pause of 60m"),
        (error(400, "odd request"), "refused the request (odd request)"),
        (raw(b"<html>a home page</html>"), "often ends in /v1"),
        (error(400, "Content Exists Risk"), "content filter stopped the call"),
        (error(402, "Insufficient Balance"), "out of credit"),
    ],
)
def test_a_lasting_fault_gets_one_plain_message_and_no_retry(ask, server, fault, says):
    message = ask(fault)["error"]
    assert says in message
    assert "litellm" not in message
    assert "\n" not in message
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("model", "says"),
    [
        ("openai/gpt-4o-mini", "set the environment variable OPENAI_API_KEY"),
        ("anthropic/claude-x", "set the environment variable ANTHROPIC_API_KEY"),
        ("deepseek/deepseek-v4-flash", "set the environment variable DEEPSEEK_API_KEY"),
        ("huggingface/http://127.0.0.1:1/m", "cannot hold an address"),
        ("nobody/knows", "unknown model `nobody/knows`: write it as PROVIDER/NAME"),
    ],
)
def test_a_missing_key_or_provider_is_found_before_any_request(load, model, says):
    seen = []
    assert says in load("steps: {s: {prompt: x}}").run(model=model, on_event=seen.append).error
    assert not any(isinstance(event, events.ModelCalled) for event in seen)


def test_a_refused_connection_names_the_address(load):
    base = f"http://127.0.0.1:{free_port()}/v1"
    flow = load(
        f"models: {{default: {{model: openai/m, api_base: '{base}'}}}}\n"
        "steps: {s: {prompt: x, retry: 0}}"
    )
    assert f"openai/m at {base}: connection refused; start the server" in flow.run().error


def test_the_timeout_covers_a_stream_that_stalls(ask, server):
    report = ask(reply("begun", server.closing), retry=0, step="timeout: 500ms")
    assert "timed out after 500ms" in report["error"]


def test_a_fallback_answers_when_the_first_model_cannot(ask, server):
    report = ask(error(404), reply("spare"), more="fallbacks: [openai/spare]")
    assert (report["output"], report["steps"]["s"]["model"]) == ("spare", "openai/spare")
    assert [request.body["model"] for request in server.requests] == ["gpt-4o-mini", "spare"]
    assert "falling back to openai/spare" in report["notices"][0]


def test_a_reply_that_was_cut_off_says_so(ask):
    report = ask(reply("half", finish="length"))
    assert report["steps"]["s"]["finish_reason"] == "length"
    assert "max_output_tokens" in report["notices"][0]


@pytest.mark.parametrize("provider", KEY_ONLY_PROVIDERS)
def test_no_key_goes_to_a_server_that_only_the_flow_names(ask, server, monkeypatch, provider):
    for name in (*KEY_ONLY_PROVIDERS, "litellm"):
        monkeypatch.setenv(f"{name.upper()}_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", KEY)
    monkeypatch.setenv("OLLAMA_API_BASE", server.url)  # litellm asks Ollama about the model there.
    ask(error(400), model=f"{provider}/some-model", retry=0)
    server.requests[:] = [each for each in server.requests if each.path.startswith("/v1")]
    assert server.requests
    assert KEY not in repr(server.requests)


def test_a_provider_that_finds_its_own_credentials_is_not_sent_to_such_a_server(ask, server):
    assert "could send your credentials" in ask(model="bedrock/anthropic.claude-v2")["error"]
    assert not server.requests


@pytest.mark.parametrize("paired_by", ["environment", "config", "config with its own variable"])
def test_a_key_goes_to_a_server_that_the_user_paired_with_it(
    ask, server, write, monkeypatch, paired_by
):
    variable = "MINE" if "own" in paired_by else "OPENAI_API_KEY"
    monkeypatch.setenv(variable, KEY)
    if paired_by == "environment":
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1/")
    else:
        own = ", api_key_env: MINE" if variable == "MINE" else ", provider: openai"
        write("home/config.yaml", f"endpoints: [{{api_base: '{server.url}/v1'{own}}}]")
    report = ask(error(401, f"bad key {KEY}"))
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert f"(bad key ***); check {variable}" in report["error"]


@pytest.mark.parametrize(
    ("fault", "known"), [(error(429), True), (reply("half", finish=None), False)]
)
def test_a_try_that_broke_off_makes_the_cost_unknown(ask, fault, known):
    usage = ask(fault, reply("whole"))["usage"]
    assert (usage["cost_usd"] is not None, usage["unfinished_calls"]) == (known, int(not known))


def test_a_server_paired_with_one_provider_gets_no_other_providers_key(
    ask, server, write, monkeypatch
):
    monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
    write("home/config.yaml", f"endpoints: [{{api_base: '{server.url}/v1', provider: openai}}]")
    assert ask(model="deepseek/m")["output"] == "ok"
    assert KEY not in repr(server.requests)
