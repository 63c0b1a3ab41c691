"""Tests `runs`, `resume`, `replay` and `test`, and a run's OpenTelemetry spans."""

import json
import signal
import threading
from pathlib import Path
from xml.etree import ElementTree

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.command import ROOT, ctxflow, start, wait_until
from support.model_server import ScriptedServer, calling, error, raw, reply
from support.terminal import Terminal

FLOW = """
    inputs: {q: {type: string, default: 你好}}
    slots:
      文档: {use: file, with: {path: notes.txt}}
      news: {use: file, with: {path: gone.txt}, required: false, wait: 9s}
    steps:
      plan: {prompt: "{{ slots.文档 }} {{ slots.news }} {{ inputs.q }}", temperature: 0.5}
      write: {prompt: "then {{ steps.plan.text }}", tools: [list_files]}
"""


@pytest.fixture(autouse=True)
def flow(write):
    write("flow.yaml", FLOW)
    write("notes.txt", "NOTES [bold]\x1b[2J")


def test_a_run_is_listed_drawn_replayed_and_pruned():
    first = json.loads(ctxflow("run", "flow.yaml", "--model", "echo", "--json").stdout)
    listed = ctxflow("runs", "list", "flow.yaml").stdout.splitlines()
    assert listed[1].split()[:1] + listed[1].split()[3:6] == [
        first["run_id"][:12],
        "done",
        "flow",
        "local",
    ]
    shown = ctxflow("runs", "show", "last", "--messages").stdout
    assert "plan > write > output" in shown
    assert "NOTES [bold]\\x1b[2J" in shown
    assert any(
        line.strip().startswith("news: ") and line.endswith(", failed")
        for line in shown.split("\n")
    )
    assert "#" in ctxflow("runs", "show", "last", env={"PYTHONIOENCODING": "cp1252"}).stdout
    assert "文档" in ctxflow("runs", "stats", "flow.yaml").stdout
    Path("notes.txt").unlink()
    assert ctxflow("replay", "last").stdout == first["output"] + "\n"
    assert ctxflow("runs", "prune", "--all").stdout == "deleted 2 records\n"
    assert ctxflow("runs", "show", first["run_id"]).returncode == 2


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_only_the_call_in_flight_is_repeated(model, how):
    model.script = [reply("P"), calling(("list_files", {})), reply(threading.Event()), reply("end")]
    process = start("run", "flow.yaml")
    wait_until(lambda: len(model.requests) == 3)
    process.send_signal(how)
    said = process.communicate()[1]
    assert ("ctxflow resume " in said) == (how == signal.SIGINT)
    assert "interrupted" in ctxflow("runs", "list").stdout
    assert "step write" in ctxflow("runs", "show", "last").stdout
    Path("new.txt").touch()
    assert ctxflow("resume", "last").stdout == "end\n"
    assert [each.body for each in model.requests[3:]] == [model.requests[2].body]


def test_a_command_that_a_kill_cut_off_is_asked_about(write):
    command = "echo x >> count; test -e go || sleep 60"
    write("flow.yaml", f"steps: {{s: {{tool: run_command, with: {{command: '{command}'}}}}}}")
    process = start("run", "flow.yaml", "--allow", "run")
    wait_until(Path("count").exists)
    process.kill()
    process.communicate()
    refused = ctxflow("resume", "last", "--allow", "run")
    assert (refused.returncode, "--cut-off repeat" in refused.stderr) == (2, True)
    assert Path("count").read_text() == "x\n"
    Path("go").touch()
    terminal = Terminal("resume", "last", "--allow", "run")
    terminal.wait_for("[r]epeat it")
    terminal.type("r\n")
    assert "exit code 0" in terminal.finish()
    assert Path("count").read_text() == "x\nx\n"


def test_every_shipped_flow_has_cases_and_they_pass():
    done = ctxflow("test", ROOT / "flows")
    assert done.returncode == 0, done.stdout
    flows = [path for path in (ROOT / "flows").glob("*.yaml") if "." not in path.stem]
    assert all(f"ok   {path}: " in done.stdout for path in flows)


def test_failing_cases_are_explained_and_written_as_junit(write):
    write("flow.test.yaml", """
        cases:
          passes:
            slots: {文档: D, news: {status: late}}
            replies: {plan: P, write: W}
            expect: {output: W, steps: {plan: {prompt: D  你好, slots: {news: late}}}}
          wrong <&> output:
            replies: {plan: P, write: "W\\e"}
            expect: {output: V, steps: {plan: {prompt: {lacks: NOTES}, slots: {news: filled}}}}
          unscripted: {replies: {plan: P}}
          left over: {replies: {plan: [P, Q], write: W}}
    """)  # fmt: skip
    done = ctxflow("test", "--junit", "reports/junit.xml")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "1 passed, 3 failed")
    suite = ElementTree.parse("reports/junit.xml").find("testsuite")
    failures = {case.get("name"): case.findtext("failure") for case in suite}
    assert (suite.get("tests"), suite.get("failures"), failures["passes"]) == ("4", "3", None)
    for words in ("-V\n+W\\x1b", 'contains "NOTES"', "found slot `news` failed, not filled"):
        assert words in failures["wrong <&> output"]
    assert "no replies for `write`" in failures["unscripted"]
    assert "never asked for" in failures["left over"]
    assert ctxflow("test", "-k", "unscripted", "--model", "echo").returncode == 0
    assert not Path("home/store").exists()


@pytest.mark.parametrize(
    ("case", "says"),
    [
        ("{slots: {new: x}}", "did you mean `news`"),
        ("{replies: {plann: x}}", "did you mean `plan`"),
        ("{expect: {output: {contain: x}}}", "flow.test.yaml:1:31: error: unknown key `contain`"),
    ],
)
def test_a_misspelt_case_is_an_error_and_not_a_pass(write, case, says):
    write("flow.test.yaml", f"cases: {{c: {case}}}")
    done = ctxflow("test", "flow.yaml")
    assert (done.returncode, says in done.stderr) == (2, True), done.stderr


def test_a_saved_run_passes_until_the_flow_changes(write, model):
    write("flow.test.yaml", "# mine\ncases:\n    own: {replies: {plan: P, write: W}}\n")
    model.script = [reply("no"), calling(("list_files", {})), reply("1e3")]
    ctxflow("run", "flow.yaml", "-i", "q= 1:30\r\n\n")
    assert ctxflow("runs", "save", "last", "--name", "问候").stdout.endswith("flow.test.yaml\n")
    assert "already" in ctxflow("runs", "save", "last", "--name", "问候").stderr
    assert Path("flow.test.yaml").read_text("utf-8").startswith("# mine\n")
    assert ctxflow("test").stdout.endswith("2 passed, 0 failed\n")
    write("flow.yaml", FLOW.replace("then", "next"))
    assert '+    "content": "next no"' in ctxflow("test").stdout
    assert len(model.requests) == 3


class Collector(ScriptedServer):
    def spans(self):
        requests = (ExportTraceServiceRequest.FromString(each.body) for each in self.requests)
        groups = (group for each in requests for group in each.resource_spans[0].scope_spans)
        return [span for group in groups for span in group.spans]


@pytest.mark.parametrize("with_content", [False, True])
def test_spans_reach_a_collector_and_have_prompts_only_if_asked(model, with_content):
    model.script = [error(503), reply("P"), calling(("list_files", {})), reply("end")]
    with Collector() as collector:
        collector.script = [raw()]
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        ctxflow("run", "flow.yaml", "--model", "echo", env=env)
        assert not collector.requests
        env["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = str(with_content)
        ctxflow("run", "flow.yaml", env=env | {"CTXFLOW_OTEL": "1"})
    spans = collector.spans()
    names = {span.span_id: span.name for span in spans}
    assert sorted((names.get(span.parent_span_id, ""), span.name) for span in spans) == [
        ("", "invoke_workflow flow"),
        *(
            ("invoke_workflow flow", n)
            for n in ("slot news", "slot 文档", "step plan", "step write")
        ),
        *[("step plan", "chat openai/scripted")] * 2,
        *[("step write", "chat openai/scripted")] * 2,
        ("step write", "execute_tool list_files"),
    ]
    failed, passed = [span for span in spans if span.name.startswith("chat")][:2]
    found = {each.key: each.value for each in passed.attributes}
    assert (failed.status.code, found["gen_ai.usage.input_tokens"].int_value) == (2, 11)
    assert found["gen_ai.request.temperature"].double_value == 0.5
    assert found["gen_ai.provider.name"].string_value == "openai"
    assert any(b"NOTES" in each.body for each in collector.requests) == with_content
