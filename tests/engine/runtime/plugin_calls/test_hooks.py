import asyncio

import pytest

import ctxflow

FLOW = "steps: {s: {for_each: [1], tool: list_files}}"


def test_hooks_are_called_in_order_with_their_events(load):
    seen = []

    @ctxflow.hook("before_run", "after_tool")
    def first(event, context: ctxflow.RunContext):
        seen.append((getattr(event, "node", None), context.user))
        return object()

    @ctxflow.hook("after_run")
    async def last(event):
        seen.append(event.result.output)

    flow = load(FLOW)
    assert flow.run(user="u").to_dict()["notices"] == []
    flow.run(dry_run=True)
    assert seen == [(None, "u"), ("steps.s[0]", "u"), "flow.yaml"]


@pytest.mark.parametrize("moment", ["before_run", "after_tool", "after_run"])
def test_a_failing_hook_is_reported_and_the_run_goes_on(load, write, moment):
    write(
        "h.py", f"import ctxflow\n@ctxflow.hook('{moment}')\ndef bad(event):\n    raise SystemExit"
    )
    result = load(f"plugins: [h.py]\n{FLOW}").run()
    assert result.status == "done"
    assert "hook `bad`: it failed: SystemExit at " in result.to_dict()["notices"][0]
    assert load(FLOW).run().to_dict()["notices"] == []


def test_a_hook_that_hangs_is_left_behind(load, monkeypatch):
    monkeypatch.setattr("ctxflow.runtime.plugin_calls.hooks._SECONDS", 0.01)

    @ctxflow.hook("before_run")
    async def stuck():
        await asyncio.Event().wait()

    assert "had not returned" in load(FLOW).run().to_dict()["notices"][0]


def test_after_run_hears_of_a_failure_and_of_an_interruption(load):
    errors, began = [], asyncio.Event()

    @ctxflow.hook("after_run")
    def note(event):
        errors.append(event.result.error)

    @ctxflow.tool
    async def stay():
        began.set()
        await asyncio.Event().wait()

    async def interrupt():
        run = asyncio.create_task(load("steps: {s: {tool: stay}}").arun())
        await began.wait()
        run.cancel()
        await asyncio.wait([run])

    asyncio.run(interrupt())
    load("steps: {s: {tool: read_file, with: {path: gone}}}").run()
    assert errors == ["interrupted", "step `s` failed: there is no file gone; check the path"]


def test_installed_tools_and_hooks_are_found(load, write, tmp_path, monkeypatch):
    write(
        "site/extras_for_test.py",
        """
        import ctxflow
        @ctxflow.tool
        def file():
            return "a tool beside the producer of that name"
        @ctxflow.hook("before_run")
        def greet():
            ctxflow.warn("hello")
        """,
    )
    write("site/x-1.dist-info/METADATA", "Name: x\nVersion: 1")
    write(
        "site/x-1.dist-info/entry_points.txt",
        "[ctxflow.plugins]\nfile = extras_for_test:file\n"
        "[ctxflow.hooks]\nall = extras_for_test\nbroken = no_such_module",
    )
    monkeypatch.syspath_prepend(tmp_path / "site")
    flow = load("steps: {s: {tool: file}}")
    result = flow.run()
    assert result.output == "a tool beside the producer of that name"
    assert result.to_dict()["notices"] == ["hook `greet`: hello"]
    assert "a hook will not be called" in flow.warnings[0].message
