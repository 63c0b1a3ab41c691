import json
import shlex
import signal
import subprocess

import pytest

from support.command import COMMAND, ctxflow, start, wait_until
from support.model_server import reply

ASK = "inputs: {q: {}}\nsteps: {s: {prompt: '{{ inputs.q }}'}}"


@pytest.fixture
def ask(write):
    flow = write("flow.yaml", ASK)
    return lambda *arguments, **options: ctxflow(
        "run", flow, "--model", "echo", *arguments, **options
    )


@pytest.mark.parametrize(
    ("argument", "stdout"),
    [
        ("q=a=b [red]\x1b[1m", "a=b [red]\x1b[1m\n"),
        ("q=@@me", "@me\n"),
        ("q=@in.txt", "打印机经常卡纸，请派人来修。\n"),
        ("q=@-", "piped\n"),
    ],
)
def test_in_a_pipe_only_the_result_is_printed(ask, write, argument, stdout):
    write("in.txt", "打印机经常卡纸，请派人来修。\r\n".encode("gbk"))
    done = ask("-i", argument, stdin=b"piped")
    assert (done.returncode, done.stdout, done.stderr) == (0, stdout, "")


@pytest.mark.parametrize(
    "arguments",
    [("-i", "t=d/t.csv"), ("-i", "t=@d/t.csv"), ("-i", "t=@-"), ("--inputs", "d/in.yaml")],
)
def test_a_file_input_is_relative_to_where_it_was_written(write, arguments):
    data = write("d/t.csv", "a;b\n1;2").read_bytes()
    write("d/in.yaml", "t: t.csv")
    text = """
        inputs: {t: {type: file}}
        slots: {a: {use: csv, with: {file: "{{ inputs.t }}"}}}
        output: {r: "{{ slots.a.rows }}"}
    """
    done = ctxflow("run", write("elsewhere/flow.yaml", text), *arguments, stdin=data)
    assert json.loads(done.stdout) == {"r": [{"a": "1", "b": "2"}]}


def test_a_json_file_of_inputs_is_read_as_json(ask, write):
    write("in.json", '{\n\t"q":"\\ud83d\\ude00 a\\/b"\n}'.encode("utf-8-sig"))
    assert ask("--inputs", "in.json").stdout == "😀 a/b\n"


@pytest.mark.parametrize(
    "env", [{"LC_ALL": "C"}, {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}]
)
def test_chinese_and_emoji_survive_the_c_locale(ask, env):
    assert ask("-i", "q=你好😀", env=env).stdout == "你好😀\n"
    assert '"output": "你好😀"' in ask("-i", "q=你好😀", "--json", env=env).stdout


def test_a_gbk_console_gets_gbk_and_json_stays_json(ask):
    env = {"PYTHONIOENCODING": "gbk"}
    assert ask("-i", "q=你好😀", env=env).raw.decode("gbk").startswith("你好")
    assert json.loads(ask("-i", "q=你好😀", "--json", env=env).raw)["output"] == "你好😀"


@pytest.mark.parametrize(
    ("text", "arguments", "code", "says"),
    [
        ("steps: {s: {promt: x}}", (), 2, "flow.yaml:1:13: error: unknown key"),
        (ASK, (), 2, "input `q` is missing"),
        (ASK, ("-i", "q"), 2, "-i name=value"),
        (ASK, ("-i", "q=@gone"), 2, "write @@"),
        (ASK, ("--inputs", "gone.json"), 2, "there is no file"),
        (
            "{slots: {a: {use: file, with: {path: gone}}}, output: '{{ slots.a }}'}",
            (),
            1,
            "slot `a`",
        ),
    ],
)
def test_a_failure_has_its_exit_code_and_still_prints_json(write, text, arguments, code, says):
    write("flow.yaml", text)
    done = ctxflow("run", "flow.yaml", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count(says)) == (code, "", 1)
    done = ctxflow("run", "flow.yaml", "--json", *arguments)
    report = json.loads(done.stdout)
    assert (done.returncode, report["status"], report["output"]) == (code, "failed", None)
    assert says in report["error"]
    assert report.keys() >= {"run_id", "slots", "steps", "usage"}


@pytest.mark.parametrize(
    "function",
    [
        "def stuck():\n    time.sleep(900)",
        "def stuck():\n    ThreadPoolExecutor().submit(time.sleep, 900).result()",
        "async def stuck():\n    await asyncio.to_thread(time.sleep, 900)",
    ],
)
def test_a_stuck_optional_producer_delays_neither_answer_nor_exit(write, function):
    imports = "import asyncio, time, ctxflow\nfrom concurrent.futures import ThreadPoolExecutor"
    write("stuck.py", f"{imports}\n@ctxflow.producer\n{function}")
    text = """
        plugins: [stuck.py]
        slots: {a: {use: stuck, required: false, wait: 100ms}}
        output: "[{{ slots.a }}]"
    """
    done = ctxflow("run", write("flow.yaml", text), timeout=60)
    assert (done.returncode, done.stdout) == (0, "[]\n")
    assert done.stderr.count("\n") == done.stderr.count("went without slot `a`: it was late") == 1


def test_ctrl_c_during_a_reply_ends_cleanly(write, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_BASE", server.url)
    server.script = [reply("begun", server.closing)]
    process = start("run", write("flow.yaml", ASK), "-i", "q=x", "--model", "openai/m", "--json")
    wait_until(lambda: server.requests)
    process.send_signal(signal.SIGINT)
    stdout, stderr = process.communicate(timeout=30)
    assert (process.returncode, stderr.strip()) == (130, "interrupted")
    assert json.loads(stdout)["steps"]["s"]["status"] == "cancelled"


def test_litellm_is_imported_only_for_a_remote_call_and_prints_nothing(write, server):
    flow = write("flow.yaml", "models: {default: openai/m}\nsteps: {s: {prompt: x, cache: true}}")
    env = {"OPENAI_API_BASE": server.url, "PYTHONPROFILEIMPORTTIME": "1"}

    def imports_litellm(*arguments):
        done = ctxflow(*arguments, env=env)
        assert done.returncode == 0
        assert all(line.startswith("import time:") for line in done.stderr.splitlines())
        return "litellm" in done.stderr

    assert not imports_litellm("validate", flow)
    assert not imports_litellm("run", flow, "--dry-run")
    assert [imports_litellm("run", flow), imports_litellm("run", flow)] == [True, False]
    assert len(server.requests) == 1


def test_a_dry_run_prints_the_exact_messages(write):
    flow = write(
        "f.yaml", '{slots: {a: {value: 一}}, steps: {s: {system: S, prompt: "{{ slots.a }}\\n b"}}}'
    )
    assert ctxflow("run", flow, "--dry-run", "--model", "a/b").stdout == (
        "=== step s, model a/b; slots: a filled ===\n--- system ---\nS\n--- user ---\n一\n b\n"
    )


def test_what_a_plugins_subprocess_prints_stays_out_of_the_result(write):
    write("p.py", "import os, ctxflow\n@ctxflow.producer\ndef p(): return os.system('echo noise')")
    done = ctxflow(
        "run", write("f.yaml", "{plugins: [p.py], slots: {a: {use: p}}, output: '{{ slots.a }}'}")
    )
    assert (done.stdout, done.stderr) == ("0\n", "noise\n")


@pytest.mark.parametrize(
    ("redirect", "code", "printed"),
    [(">&-", 0, ""), ("2>&-", 0, "x\n"), (">/dev/full", 1, "error: No space left on device\n")],
)
def test_a_closed_or_full_stream_gives_no_traceback(write, redirect, code, printed):
    command = shlex.join([*COMMAND, "run", str(write("f.yaml", "output: x"))])
    done = subprocess.run(f"{command} {redirect}", shell=True, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (code, printed)
