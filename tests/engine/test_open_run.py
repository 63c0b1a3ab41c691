import asyncio

import pytest

from ctxflow.errors import CtxflowError
from ctxflow.models.choice import Chooser
from ctxflow.runtime.open_run import OpenRun
from ctxflow.runtime.state import Request
from support.virtual_time import declare_after, now, scripted, virtually


def test_an_open_run_gives_messages_and_takes_values_without_calling_a_model(load):
    declare_after()
    flow = load("""
        slots:
          docs: {use: after, with: {seconds: 2, value: D}}
          slow: {use: after, with: {seconds: 5, value: S}, required: false}
          pushed: {value: unused}
        steps:
          plan: {prompt: "{{ slots.docs }}{{ slots.slow }}"}
          never: {when: false, prompt: x}
          write: {prompt: "{{ steps.plan }}{{ slots.slow }}{{ slots.pushed }}"}
    """)
    models = scripted(flow)
    request = Request(
        inputs={},
        secrets={},
        chooser=Chooser({}, "test/1"),
        user="u",
        session=None,
        dry_run=False,
        listener=None,
    )

    async def main():
        run = OpenRun(flow._dag, flow._dag.plan, request, models, outside=["slots.pushed"])
        running = asyncio.create_task(run.execute())
        assert ((await run.messages("steps.plan"))[0].content, now()) == ("D", 2)
        with pytest.raises(CtxflowError, match="it is skipped"):
            await run.messages("steps.never")
        await asyncio.sleep(3600)
        run.supply("steps.plan", "P")
        asyncio.get_running_loop().call_later(1, run.supply, "slots.pushed", [1])
        assert ((await run.messages("steps.write"))[0].content, now()) == ("PS[1]", 3603)
        run.supply("steps.write", "W")
        return (await running).output

    assert (virtually(main()), models.calls) == ("W", [])
