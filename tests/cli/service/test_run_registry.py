"""Tests which ended runs the service keeps in memory."""

import asyncio

import pytest

from ctxflow_cli.service import run_registry
from ctxflow_cli.service.access import Caller
from ctxflow_cli.service.metrics import Metrics


@pytest.mark.parametrize(("length", "kept"), [(10, 6), (300_000, 3), (2_000_000, 1)])
def test_ended_runs_are_kept_by_their_size(load, monkeypatch, length, kept):
    monkeypatch.setattr(run_registry, "_ENDED_BYTES", 1_000_000)
    flow = load("{inputs: {q: {type: string}}, output: '{{ inputs.q | length }}'}")

    async def main():
        registry, ids = run_registry.RunRegistry(9, Metrics(), {"record": False}), []
        for _ in range(6):
            run = await registry.start(flow, {"q": "x" * length}, user="ann", session=None)
            ids.append((await run.handle.result()).run_id)
        return [bool(registry.find(each, Caller("ann"))) for each in ids]

    assert asyncio.run(main()) == [False] * (6 - kept) + [True] * kept
