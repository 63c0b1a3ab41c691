import asyncio
import time
from pathlib import Path

import pytest

import ctxflow
from support.model_server import calling, reply

WRITING = "steps: {s: {tool: create_file, with: {path: a.txt, content: hello}}}"


def test_with_nobody_to_ask_the_refusal_names_the_flag(load):
    flow = load(WRITING)
    for allow in ((), "run"):
        assert flow.run(allow=allow).error.endswith("can grant it with --allow write")
    assert not Path("a.txt").exists()
    with pytest.raises(ctxflow.InputError, match="did you mean `write`"):
        flow.run(allow="wirte")


def test_the_users_config_grants_ahead(load, write):
    write("home/config.yaml", "allow: [write]")
    assert load(WRITING).run().to_dict()["changed_files"] == ["a.txt"]
    assert "--allow run" in load("steps: {s: {tool: run_command, with: {command: ls}}}").run().error


@pytest.mark.parametrize("answer", [False, None, "no", ZeroDivisionError])
def test_only_true_approves(load, answer):
    result = load(WRITING).run(approve=lambda _: 1 / 0 if answer is ZeroDivisionError else answer)
    assert "refused" in result.error
    assert not Path("a.txt").exists()


def test_a_model_is_told_of_a_refusal_and_the_user_of_the_flag(load, model):
    model.script = [calling(("run_command", {"command": "touch x"})), reply("I may not.")]
    result = load("steps: {s: {prompt: go, tools: [run_command]}}").run()
    assert model.results()[0].startswith("error: refused")
    assert "--allow run" in result.to_dict()["notices"][0]
    assert not Path("x").exists()


def test_two_approvals_at_once_are_each_asked_once_and_told_apart(load):
    asked, open_questions = [], []

    async def approve(approval):
        open_questions.append(approval)
        await asyncio.sleep(0.05)
        asked.append((approval.node, approval.detail, len(open_questions)))
        return open_questions.pop().node == "steps.b"

    load("""
        steps:
          a: {tool: create_file, with: {path: a, content: "1\\n"}, required: false, wait: 1m}
          b: {tool: create_file, with: {path: b, content: "2\\n"}}
        output: "{{ steps.a.text }}"
    """).run(approve=approve)
    assert sorted(asked) == [
        ("steps.a", "--- /dev/null\n+++ b/a\n@@ -0,0 +1 @@\n+1", 1),
        ("steps.b", "--- /dev/null\n+++ b/b\n@@ -0,0 +1 @@\n+2", 1),
    ]
    assert (Path("a").exists(), Path("b").exists()) == (False, True)


def test_two_calls_of_one_reply_are_approved_each_for_itself(load, model):
    model.script = [
        calling(*(("run_command", {"command": f"touch {name}"}) for name in "ab")),
        reply("ok"),
    ]
    asked = []
    load("steps: {s: {prompt: go, tools: [run_command]}}").run(
        approve=lambda it: asked.append((it.call_id, it.detail)) or it.detail == "touch b"
    )
    assert asked == [("id0", "touch a"), ("id1", "touch b")]
    assert (Path("a").exists(), Path("b").exists()) == (False, True)


def test_a_file_that_changes_during_the_question_is_asked_about_again(load, write):
    file, shown = write("a.txt", "old\n"), []

    def approve(approval):
        shown.append(approval.detail.split("\n")[3])
        file.write_text("the user's own work\n")
        return len(shown) == 1

    load(WRITING.replace("hello", "hello, overwrite: true")).run(approve=approve)
    assert shown == ["-old", "-the user's own work"]
    assert file.read_text() == "the user's own work\n"


def test_the_time_that_the_user_takes_is_not_the_tools(load):
    @ctxflow.tool(needs="run")
    async def quick():
        return "ran"

    flow = load("steps: {s: {tool: quick, timeout: 300ms}}")
    assert flow.run(approve=lambda _: time.sleep(0.6) or True).output == "ran"


def test_a_call_that_would_fail_is_not_put_to_the_user(load, write):
    write("a.txt", "there")
    assert "a.txt exists" in load(WRITING).run(approve=pytest.fail).error


def test_a_tool_cannot_write_itself_a_grant(load):
    flow = load(WRITING.replace("a.txt", "home/config.yaml"))
    assert "ctxflow's own folder" in flow.run(allow="write").error


def test_a_failed_run_starts_no_further_tool(load, model):
    began, ran = asyncio.Event(), []

    @ctxflow.producer
    async def doomed():
        await began.wait()
        raise ctxflow.ProducerError("no")

    @ctxflow.tool(needs="run")
    async def act(n: int):
        began.set()
        await asyncio.sleep(0.1)
        ran.append(n)

    model.script = [calling(("act", {"n": 1}), ("act", {"n": 2}))]
    result = load("""
        slots: {a: {use: doomed}}
        steps: {s: {prompt: go, tools: [act]}, t: {prompt: "{{ slots.a }}"}}
    """).run(allow="run")
    assert (result.status, ran, len(model.requests)) == ("failed", [1], 1)
    assert len(result.to_dict()["steps"]["s"]["tool_calls"]) == 1
