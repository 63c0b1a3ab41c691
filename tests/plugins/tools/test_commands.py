import signal
from pathlib import Path

import pytest

import ctxflow
from ctxflow.testing import call_tool
from ctxflow_plugins.tools.commands import run_command
from support.command import is_running, start, wait_until

LINGERING = "sleep 300 & echo $! > child.tmp; mv child.tmp child"


def run(command, **more):
    return call_tool(run_command, {"command": command, **more}).value


def wait_for_child_to_end():
    wait_until(lambda: not is_running(Path("child").read_text()), 20)


def test_it_gives_both_outputs_the_exit_code_and_what_changed(write):
    for name in ("kept", "gone", "edited"):
        write(name, "x")
    result = run("cat; echo 出; echo err >&2; rm gone; echo y >> edited; touch new; exit 3")
    assert (result, result.exit_code) == ("出\nerr\n[exit code 3]", 3)
    assert result.changed == ["edited", "gone", "new"]
    assert run(r"printf 'a\377\0\1b'").exit_code == 0


def test_a_timeout_ends_the_whole_group_and_keeps_the_output():
    with pytest.raises(ctxflow.ToolError, match=r"timed out after 2s\nbegun"):
        run(f"trap '' TERM; echo begun; {LINGERING}; wait", timeout=2)
    wait_for_child_to_end()


def test_what_a_command_leaves_running_is_ended():
    assert run(LINGERING, timeout=60).exit_code == 0
    wait_for_child_to_end()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_command_does_not_outlive_ctxflow(write, how):
    write("f.yaml", f"steps: {{s: {{tool: run_command, with: {{command: '{LINGERING}; wait'}}}}}}")
    with start("run", "f.yaml", "--allow", "run") as process:
        wait_until(Path("child").exists)
        process.send_signal(how)
    wait_for_child_to_end()


def test_output_is_bounded():
    result = run("seq 500000")
    assert result.startswith("1\n2\n")
    assert result.endswith("\n500000\n[exit code 0]")
    assert "2,340,319 bytes left out" in result
    with pytest.raises(ctxflow.ToolError, match="its output passed 33,554,432 bytes"):
        run("yes")


def test_keys_and_secrets_stay_out_of_its_environment(load, write, monkeypatch):
    hidden = ["OPENAI_API_KEY", "AWS_SECRET_ACCESS_KEY", "AWS_BEARER_TOKEN_BEDROCK", "HF_TOKEN"]
    hidden += ["VERTEXAI_CREDENTIALS", "DECLARED", "PAIRED"]
    for name in (*hidden, "KEYBOARD"):
        monkeypatch.setenv(name, "some-value")
    write("home/config.yaml", "endpoints: [{api_base: 'http://x', api_key_env: PAIRED}]")
    flow = load("secrets: [DECLARED]\nsteps: {s: {tool: run_command, with: {command: env}}}")
    names = {line.partition("=")[0] for line in flow.run(allow="run").output.split("\n")}
    assert names & {*hidden, "KEYBOARD", "PATH"} == {"KEYBOARD", "PATH"}


def test_each_line_of_output_is_read_in_its_own_encoding(write):
    write("gbk", "我的订单已经发货了\n".encode("gbk"))
    called = call_tool(run_command, {"command": "cat gbk; echo 正常"})
    assert called.value.output == "我的订单已经发货了\n正常\n"


def test_a_stopped_command_still_says_what_it_changed():
    with pytest.raises(ctxflow.ToolError) as caught:
        call_tool(run_command, {"command": "touch made; sleep 30", "timeout": 1})
    assert caught.value.changed == ("made",)


def test_gits_settings_are_withheld_together(monkeypatch):
    for name, value in {"COUNT": "1", "KEY_0": "a.b", "VALUE_0": "c"}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    assert call_tool(run_command, {"command": "git init -q"}).value.exit_code == 0
