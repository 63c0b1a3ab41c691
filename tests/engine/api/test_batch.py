"""Rate limits and shared slots, on a virtual clock."""

import asyncio

import pytest

import ctxflow
from ctxflow.data.messages import Message, Reply, Segment
from ctxflow.models import rate_limits
from ctxflow.models.resolver import Model
from support.scripted_models import TimedModels
from support.virtual_time import declare_after, now, virtually


def run_rows(batch, count):
    async def main():
        return await asyncio.gather(*(batch.arun({"n": n}) for n in range(count)))

    return virtually(main())


def test_each_model_has_its_own_limit_on_requests_and_retries_count(load):
    flow = load("""
        inputs: {n: {type: integer}}
        models: {fast: test/0}
        steps: {a: {model: fast, prompt: a}, b: {model: test/0.1, prompt: b}}
    """)
    models = TimedModels(faults={"test/0": [ctxflow.ModelError("busy", transient=True)]})
    run_rows(ctxflow.Batch(flow, record=False, requests_per_minute={"fast": 30, "*": 6}), 3)
    assert [at for at, _, text in models.calls if text == "a"] == [0, 2, 4, 6]
    assert [at for at, _, text in models.calls if text == "b"] == [0, 10, 20]


def test_no_minute_has_more_tokens_than_the_limit(monkeypatch):
    monkeypatch.setattr(rate_limits.engine_threads, "run", lambda count: asyncio.sleep(0, count()))
    limits, messages = (
        rate_limits.RateLimits({}, {"*": 1000}),
        [Message("user", (Segment("word " * 100),))],
    )

    async def call():
        ticket = await limits.take(Model("test/m", parameters={"max_output_tokens": 200}), messages)
        await asyncio.sleep(1)
        ticket.settle(Reply("m", "", input_tokens=100, output_tokens=100))
        return now() - 1

    async def main():
        return await asyncio.gather(*(call() for _ in range(12)))

    times = virtually(main())
    assert max(sum(start <= each < start + 60 for each in times) for start in times) == 4
    assert max(times) < 125


def test_a_slot_is_computed_once_for_all_rows_that_ask_the_same(load):
    calls = declare_after()
    flow = load("""
        inputs: {n: {type: integer}}
        slots:
          docs: {use: after, with: {seconds: 1, value: docs}}
          half: {use: after, with: {value: "{{ inputs.n % 2 }}"}}
        output: "{{ slots.docs }} {{ slots.half }}"
    """)
    results = run_rows(ctxflow.Batch(flow, record=False), 4)
    assert [each.output for each in results] == ["docs 0", "docs 1"] * 2
    assert [value for _, value in calls] == ["docs", 0, 1]


def test_a_shared_slot_that_failed_is_tried_again(load):
    declare_after()
    flow = load("{slots: {a: {use: after, with: {fail: 1}}}, output: '{{ slots.a }}'}")
    batch = ctxflow.Batch(flow, record=False)

    async def main():
        return [(await batch.arun({})).status for _ in range(2)]

    assert virtually(main()) == ["failed", "done"]


@pytest.mark.parametrize("rate", [0, {"nosuch": 5}])
def test_a_limit_that_could_not_hold_is_refused(load, rate):
    with pytest.raises(ctxflow.InputError):
        ctxflow.Batch(load("output: x"), tokens_per_minute=rate)
