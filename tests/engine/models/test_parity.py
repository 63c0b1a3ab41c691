"""The direct transport against litellm, which is the reference."""

import json
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from ctxflow.models.catalog import load_table
from ctxflow.models.providers import PROVIDERS
from ctxflow.models.remote.direct.pricing import price
from ctxflow.models.remote.litellm.transport import LitellmTransport
from ctxflow.models.remote.usage import Usage
from ctxflow.models.resolver import Model
from support.model_server import error, raw, reply, sse
from support.providers import Providers

MODELS = [
    *("openai/gpt-4.1", "gpt-5.4-mini", "openai/gpt-5.6", "openai/o1", "gpt-mini-latest"),
    *("openai/my-own", "deepseek/deepseek-v4-flash", "dashscope/qwen3-max", "moonshot/kimi-k3"),
    *("zai/glm-5", "bigmodel/glm-5.3", "openrouter/google/gemini-4-hydrogen"),
    *("groq/qwen/qwen3.8-27b", "hosted_vllm/qwen", "lm_studio/qwen"),
]
SCHEMA = "schema: {type: object, properties: {a: {type: string}}, required: [a]}"
STEPS = {
    "sampling": "temperature: 0, top_p: 0.9, stop: [END], max_output_tokens: 500",
    "effort": "reasoning_effort: high, temperature: 0.5, params: {top_k: 5}",
    "no effort": "reasoning_effort: none",
    "tools": "tools: [list_files], max_rounds: 1",
    "schema": SCHEMA,
}


def on_both(call, server, model, *script, step=""):
    """Return, for each transport, what the server was sent and how the run ended."""
    for transport in ("auto", "litellm"):
        server.requests.clear()
        more = f"transport: {transport}, seed: 1, headers: {{X-Team: a}}"
        report = call(model, *script, step=step, more=more)
        is_direct = server.requests[-1].headers["user-agent"] == "ctxflow"
        assert is_direct == (transport == "auto")
        last, own = server.requests[-1], report["steps"]["s"]
        yield {
            "request": (last.path, last.headers["authorization"], last.headers["x-team"]),
            "body": last.body,
            "reply": {key: own.get(key) for key in ("text", "reasoning", "data", "finish_reason")},
            "usage": report["usage"] | {"cost_usd": pytest.approx(report["usage"]["cost_usd"])},
            "error": report["error"],
            "notices": [each.split("; trying again")[0] for each in report["notices"]],
        }


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("model", MODELS)
def test_both_send_the_same_request_and_read_the_same_reply(call, hosted, model, step):
    script = whole_completion if (model[:4], step) == ("groq", "schema") else Providers()
    direct, reference = on_both(call, hosted, model, script, step=STEPS[step])
    if model.startswith("hosted_vllm") and step == "tools":  # Old vLLM could not take this key.
        direct["body"]["tools"][0]["function"]["parameters"].pop("additionalProperties", None)
    direct["usage"]["cost_usd"] = direct["usage"]["cost_usd"].expected
    for part, value in direct.items():
        assert value == reference[part], part
    assert direct["error"] is None


def whole_completion(handler):
    """Groq does not stream a reply that has a `response_format`."""
    assert not handler.body.get("stream")
    choice = {"index": 0, "message": {"role": "assistant", "content": '{"a": "b"}'}}
    usage = {"prompt_tokens": 9, "completion_tokens": 4, "total_tokens": 13}
    body = {"id": "1", "choices": [choice | {"finish_reason": "stop"}], "usage": usage}
    body |= {"object": "chat.completion", "service_tier": "on_demand"}
    raw(json.dumps(body, indent=1).encode(), headers={"Content-Type": "application/json"})(handler)


FAULTS = {
    "key": error(401, "Incorrect API key"),
    "model": error(404, "The model does not exist"),
    "credit": error(402, "Insufficient Balance"),
    "rate": error(429, "Too many requests"),
    "server": error(503, "Overloaded"),
    "request": error(400, "odd request"),
    "overflow": error(400, "This model's maximum context length is 8 tokens"),
    "mid-stream": reply("half", fault=True, finish=None),
    "cut off": reply("half", finish=None),
    "refusal": reply({"refusal": "I cannot help."}),
    "filter": reply("half", finish="content_filter"),
    "empty": sse("[DONE]"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("model", ["openai/gpt-4.1", "deepseek/deepseek-flash", "openrouter/a/b"])
def test_both_report_a_fault_in_the_same_words(call, hosted, model, fault):
    direct, reference = on_both(call, hosted, model, FAULTS[fault])
    assert direct["error"]
    assert (direct["error"], direct["notices"]) == (reference["error"], reference["notices"])


@pytest.mark.parametrize(
    ("usage", "tier"),
    [
        (Usage(1000, 500), None),
        (Usage(40_000, 900, 30_000, 2000, 700), None),
        (Usage(300_000, 900, 100_000, 0, 700), None),
        (Usage(1000, 500, 100), "flex"),
    ],
)
def test_both_give_every_listed_model_the_same_price(hosted, usage, tier):
    litellm, compared = LitellmTransport(), 0
    for name, entry in list(load_table().items()):
        provider = entry.get("litellm_provider")
        if entry.get("mode") == "chat" and provider in PROVIDERS and PROVIDERS[provider].direct:
            route = litellm.route(Model(f"{provider}/{name.removeprefix(f'{provider}/')}"))
            theirs = litellm.price(SimpleNamespace(route=route, service_tier=tier), usage)
            ours = price(route.entry, usage, tier, datetime.now(UTC))
            assert ours == pytest.approx(theirs), name
            compared += bool(ours)
    assert compared > 150


@pytest.mark.parametrize(
    ("moment", "is_cheap"), [("21T02:00", False), ("21T05:00", True), ("26T02:00", True)]
)
def test_off_peak_hours_are_cheaper(moment, is_cheap):
    windows = [
        {"hours_utc": ["04:00-06:00", "10:00-00:00"], "weekdays": [1, 2, 3, 4, 5]},
        {"hours_utc": "00:00-00:00", "weekdays": [6, 7]},
    ]
    entry = {"input_cost_per_token": 2}
    entry["off_peak_pricing"] = {"input_cost_per_token": 1, "windows": windows}
    now = datetime.fromisoformat(f"2026-12-{moment}Z")
    assert price(entry, Usage(10, 0), None, now) == (10 if is_cheap else 20)
