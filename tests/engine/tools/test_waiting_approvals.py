"""Tool calls that wait for approval, with a scripted model server."""

import sys

import pytest

import ctxflow
from ctxflow_cli.service.redaction import redacted_report
from support.command import ROOT
from support.model_server import calling, reply

AGENT = "steps: {agent: {prompt: go, tools: [run_command, edit_file, read_file]}}"


def decide(flow, result, is_approved, **options):
    return flow.run(
        resume=result.run_id, answers={result.questions[0]["id"]: is_approved}, **options
    )


def test_each_call_waits_in_turn_and_only_the_approved_one_runs(load, model, tmp_path):
    commands = [("run_command", {"command": f"echo {word} >> log"}) for word in ("a", "b", "c")]
    model.script, flow = [calling(*commands), reply("over")], load(AGENT)
    result, shown = flow.run(approvals_wait=True), []
    assert not (tmp_path / "log").exists()
    for is_approved in (True, False, "yes"):
        (question,) = result.questions
        shown.append((question["kind"], question["needs"], question["text"]))
        result = decide(flow, result, is_approved)
    assert shown == [("approval", "run", f"echo {word} >> log") for word in "abc"]
    assert (result.output, (tmp_path / "log").read_text()) == ("over", "a\nc\n")
    assert len(model.requests) == 2
    assert "did not approve" in model.results()[1]
    assert flow.run(replay=result.run_id).output == "over"


def test_a_diff_that_has_changed_meanwhile_is_shown_again(load, model, write):
    file, flow = write("a.txt", "one\ntwo\n"), load(AGENT)
    edit = {"path": "a.txt", "search": "two", "replace": "2"}
    model.script = [calling(("edit_file", edit)), reply("over")]
    first = flow.run(approvals_wait=True)
    assert "-two\n+2" in first.questions[0]["text"]
    file.write_text("ONE\ntwo\n")
    second = decide(flow, first, True)
    assert (" ONE\n" in second.questions[0]["text"], file.read_text()) == (True, "ONE\ntwo\n")
    assert decide(flow, second, True).status == "done"
    assert file.read_text() == "ONE\n2\n"


def test_an_edit_of_the_flow_does_not_inherit_an_approval(load, tmp_path):
    text = "steps: {t: {tool: run_command, with: {command: touch made, timeout: 5}}}"
    waiting = load(text).run(approvals_wait=True)
    assert decide(load(text.replace("5", "500")), waiting, True).status == "waiting"
    assert not (tmp_path / "made").exists()


def test_an_approval_allows_one_run_of_the_call(load, tmp_path):
    flow = load("""
        steps:
          t:
            tool: run_command
            with: {command: "echo x >> log; sleep 5", timeout: 0.2}
            retry: {times: 1, delay: 1ms}
    """)
    result = decide(flow, flow.run(approvals_wait=True), True)
    assert (result.status, (tmp_path / "log").read_text()) == ("waiting", "x\n")
    assert flow.run(resume=result.run_id).questions == result.questions
    assert (tmp_path / "log").read_text() == "x\n"
    result = decide(flow, result, True)
    assert (result.status, (tmp_path / "log").read_text()) == ("failed", "x\nx\n")


def test_a_call_that_the_record_would_mask_is_not_put_up_for_approval(load):
    flow = load("steps: {t: {tool: run_command, with: {command: 'echo ssh://a:$(>made)@host'}}}")
    assert "an approver would see ***" in flow.run(approvals_wait=True).error


def test_an_approval_is_not_given_by_its_steps_name(load):
    flow = load("steps: {t: {tool: run_command, with: {command: touch made}}}")
    with pytest.raises(ctxflow.InputError, match="by its id"):
        flow.run(resume=flow.run(approvals_wait=True).run_id, answers={"t": True})


def test_a_call_that_failed_its_check_is_not_tried_again_after_a_wait(load, model, write):
    edit = ("edit_file", {"path": "a.txt", "search": "two", "replace": "2"})
    model.script = [calling(edit, ("run_command", {"command": "true"})), reply("over")]
    write("a.txt", "one\n")
    flow = load(AGENT)
    waiting = flow.run(approvals_wait=True)
    assert waiting.questions[0]["text"] == "true"
    file = write("a.txt", "two\n")
    assert (decide(flow, waiting, True).output, file.read_text()) == ("over", "two\n")


def test_a_refusal_holds_even_where_the_tool_is_allowed(load, tmp_path):
    flow = load("steps: {t: {tool: run_command, with: {command: touch made}}}")
    result = decide(flow, flow.run(approvals_wait=True), False, allow="run")
    assert "did not approve" in result.error
    assert not (tmp_path / "made").exists()


def test_tools_in_earlier_rounds_of_a_loop_do_not_run_again(load, tmp_path):
    flow = load("""
        steps:
          loop:
            repeat:
              max: 3
              steps:
                t: {tool: run_command, with: {command: "echo {{ loop.round }} >> log"}}
                go: {ask: Go on?, needs: t}
    """)
    result = flow.run(allow="run")
    while result.questions:
        result = decide(flow, result, "go", allow="run")
    assert (result.status, (tmp_path / "log").read_text()) == ("done", "1\n2\n3\n")


@pytest.mark.real
def test_an_mcp_server_is_approved_once_for_the_whole_run(load, model):
    command = [sys.executable, str(ROOT / "tests/support/mcp_server.py")]
    flow = load(f"""
        mcp: {{own: {{command: {command}}}}}
        steps:
          agent: {{prompt: go, tools: [own]}}
          check: {{ask: Good?, needs: agent}}
    """)
    result = flow.run(approvals_wait=True)
    assert result.questions[0]["tool"] == "mcp:own"
    assert "mcp_server.py" in result.questions[0]["text"]
    assert "mcp_server.py" not in str(redacted_report(result.to_dict())["questions"])
    assert decide(flow, decide(flow, result, True), "good").output == "good"
    assert ctxflow.Runs().show("last")["attempts"] == 3
