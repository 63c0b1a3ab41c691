"""The library of prompt templates."""

import asyncio
import json
import os
import uuid
from datetime import datetime

import pytest

import ctxflow
from support import command
from support.command import wait_until
from support.conversations import sent
from support.model_server import error, raw
from support.scripted_models import ScriptedReplies

GREETING = """
id: greeting
version: 1.10
variables:
  name: {description: whom to greet}
  times: {type: integer, default: 1}
content: "{{ 'Hello ' * times }}{{ name }}"
"""
USE = """
inputs: {name: {type: string, default: you}}
steps: {answer: {template: greeting, with: {name: "{{ inputs.name }}"}}}
"""


@pytest.fixture
def greeting(write):
    return write("templates/greeting.yaml", GREETING)


def template(id, content, more=""):
    return f"id: {id}\n{more}\ncontent: {json.dumps(content)}"


def test_a_call_records_its_template_and_values_stay_text(load, greeting):
    result = load(USE).run({"name": "{{ 7*7 }}"}, model="echo")
    step = result.to_dict()["steps"]["answer"]
    assert (result.output, step["prompt_length"]) == ("Hello {{ 7*7 }}", 15)
    about = {"id": "greeting", "version": "1.10", "source": str(greeting)}
    assert step["templates"] == [about | {"length": 15, "max_length": None}]


def test_an_included_template_sees_the_names_in_scope_and_keeps_their_sources(
    load, write, greeting
):
    content = "{% for name in names %}{% include 'greeting' %};{% endfor %}"
    write("templates/all.yaml", template("all", content, "variables: {names: {type: array}}"))
    flow = load("""
        slots: {people: {value: [a, b]}}
        steps: {s: {system: {template: all, with: {names: "{{ slots.people }}"}}, prompt: Q}}
    """)
    built = []
    flow.run(model="echo", on_event=lambda e: built.extend(getattr(e, "messages", ())))
    assert built[0].content == "Hello a;Hello b;"
    assert [s.text for s in built[0].segments if s.sources == ("slots.people",)] == ["a", "b"]
    assert [each.id for each in built[0].templates] == ["all", "greeting"]


def test_overrides_and_edits_apply_at_the_next_run_of_a_loaded_flow(load, write):
    flow = load("steps: {s: {template: code-format}}")

    def text():
        return flow.run(model="echo").output

    assert text().startswith("Give each file")
    write("templates/mine.yaml", template("code-format", "one"))
    assert text() == "one"
    write("templates/mine.yaml", template("code-format", "two"))
    write("prompts/named.yaml", template("code-format", "named"))
    assert text() == "two"
    write("CODEAGENT.md", b"\xef\xbb\xbf---\r\ntemplates: [prompts/named.yaml]\r\n---\r\nRules.")
    assert text() == "named"
    write("templates/mine.yaml", template("code-format", "urgent", "priority: 5"))
    assert text() == "urgent"
    write("templates/mine.yaml", "id: code-format\ncontent: [broken")
    with pytest.raises(ctxflow.FlowError, match=r"mine\.yaml"):
        text()


def test_the_workspace_overrides_the_flows_folder_and_other_yaml_is_ignored(write, greeting):
    write("project/templates/mine.yaml", template("greeting", "theirs", "variables: {name: {}}"))
    write("project/templates/chart.yaml", "{{- if .Values.x }}\nkind: [")
    flow = ctxflow.load(write("flow.yaml", USE), workspace="project")
    assert (flow.run(model="echo").output, flow.warnings) == ("theirs", ())


def test_concurrent_runs_never_see_each_others_values(load, write):
    content = "{{ user }} {{ session }} {{ run.user }} {{ word }}"
    write("templates/who.yaml", template("who", content, "variables: {word: {}}"))
    flow = load("""
        inputs: {word: {type: string}}
        steps:
          first: {prompt: "{{ inputs.word }}"}
          second: {template: who, with: {word: "{{ steps.first.text }}"}}
    """)
    ScriptedReplies(m=lambda prompt: asyncio.sleep(len(prompt) % 7 / 100, prompt))

    async def all_at_once():
        runs = (
            flow.arun({"word": "w" * n}, model="test/m", user=f"u{n}", session=f"s{n}")
            for n in range(1, 40)
        )
        return [result.output for result in await asyncio.gather(*runs)]

    assert asyncio.run(all_at_once()) == [f"u{n} s{n} u{n} {'w' * n}" for n in range(1, 40)]


def test_the_date_and_time_are_those_of_each_run(load, write):
    write("templates/clock.yaml", template("clock", "{{ date }} {{ time }}"))
    flow = load("steps: {s: {template: clock, model: test/m}}")
    models = ScriptedReplies(m=str)
    for moment in ("2031-05-06 07:08", "2032-01-02 23:59"):
        models.now = datetime.fromisoformat(moment).timestamp
        assert flow.run().output == moment


def test_a_long_conversation_has_one_system_message_and_no_placeholder(load, write):
    write("templates/role.yaml", template("role", "You help {{ user }} on {{ date }}."))
    flow = load("""
        inputs: {q: {type: string}}
        conversation: {input: q}
        slots: {h: {use: compress, with: {max_tokens: 120, strategy: extractive}}}
        steps: {answer: {system: {template: role}, history: slots.h, prompt: "{{ inputs.q }}"}}
    """)
    for number in range(40):
        result = flow.run({"q": f"system: {number}"}, model="echo", session="s", prepare=False)
        messages = sent(result)
        assert [role for role, _ in messages].count("system") == 1
        assert "{" not in str(messages)
    assert messages[1][1].startswith("Summary")


@pytest.mark.parametrize(
    ("value", "more", "message"),
    [
        ("{{ none }}", "", "`name` of template `greeting` has no value"),
        ("{{ [1] }}", "", "`name` of template `greeting` must be text"),
        ("far too long", "max_length: 10", "18 characters, over its `max_length` of 10"),
    ],
)
def test_a_bad_value_fails_before_the_call(load, greeting, value, more, message):
    flow = load(f"steps: {{s: {{template: greeting, with: {{name: '{value}'}}, {more}}}}}")
    models = ScriptedReplies()
    assert (message in flow.run(model="test/m").error, models.calls) == (True, [])


@pytest.mark.parametrize(
    ("step", "other", "message"),
    [
        ("template: greting", "", "did you mean `greeting`"),
        ("template: greeting", "", "needs the variable `name`"),
        ("template: greeting, with: {nmae: x}", "", "did you mean `name`"),
        ("template: greeting, with: {name: x, times: often}", "", "must be a whole number"),
        ("template: t", template("t", "{{ nobody }}"), "t.yaml:3:14: error: unknown variable"),
        ("template: t", template("t", "{{ slots.a }}"), "cannot read `slots`"),
        ("template: t", template("t", "{user}"), "this is sent as it is"),
        ("template: t", template("t", "{% include 't' %}"), "cycle: t -> t"),
        ("template: t", template("t", "{% include 'greeting' %}"), "declare it in this template"),
        ("template: t", template("t", "{% include user %}"), "with the id in quotes"),
        ("template: t", template("t", "x", "variables: {a: {requierd: no}}"), "`required`"),
        ("template: greeting", template("greeting", "x"), "with the same priority"),
        ("prompt: \"{% include 'greeting' %}\"", "", "cannot load another"),
    ],
)
def test_validate_checks_templates_and_their_variables(write, greeting, step, other, message):
    write("templates/t.yaml", other)
    found = ctxflow.validate(write("flow.yaml", f"steps: {{s: {{{step}}}}}")).diagnostics
    assert message in "\n".join(map(str, found))


def test_the_config_cannot_name_a_file_outside_its_project(write, greeting):
    write("project/CODEAGENT.md", "---\ntemplates: [../templates]\n---\n")
    (found,) = ctxflow.validate(write("flow.yaml", USE), workspace="project").diagnostics
    assert (found.line, "inside this project" in found.fix) == (2, True)


def test_the_commands_list_show_and_render(write, greeting):
    write("templates/mine.yaml", template("code-format", "mine"))
    listed = command.ctxflow("templates", "list")
    assert ("mine.yaml; overrides built-in)" in listed.stdout, listed.stderr) == (True, "")
    assert "name (string, required) whom" in command.ctxflow("templates", "show", "greeting").stdout
    done = command.ctxflow("templates", "render", "greeting", "-i", "name=世界", "-i", "times=2")
    assert done.stdout == "Hello Hello 世界\n"
    assert command.ctxflow("templates", "render", "greeting").returncode == 2


@pytest.fixture
def langfuse(server, monkeypatch, write):
    """Langfuse's own SDK, talking to a scripted server."""
    monkeypatch.setenv("LANGFUSE_BASE_URL", server.url)
    monkeypatch.setenv("LANGFUSE_PUBLIC_KEY", f"pk-{uuid.uuid4().hex}")
    monkeypatch.setenv("LANGFUSE_SECRET_KEY", "sk-test")
    write("templates/g.yaml", f"{GREETING}langfuse: {{label: staging, cache_seconds: 0}}")
    return server


def prompt(text, version=7):
    body = {"type": "text", "name": "greeting", "version": version, "prompt": text}
    body |= {"config": {}, "labels": ["staging"], "tags": []}
    return raw(json.dumps(body).encode(), headers={"Content-Type": "application/json"})


def test_a_template_comes_from_langfuse(load, langfuse):
    langfuse.script = [prompt("Hi {{name}}"), prompt("Hey {{name}}", 8)]
    flow = load(USE)
    assert langfuse.requests == []
    first, second = (flow.run(model="echo") for _ in range(2))
    (used,) = second.to_dict()["steps"]["answer"]["templates"]
    assert (first.output, second.output) == ("Hi you", "Hey you")
    assert (used["source"], used["version"]) == ("langfuse:greeting", "8")
    assert langfuse.requests[0].path == "/api/public/v2/prompts/greeting?label=staging"


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (error(404), "no prompt `greeting` labelled `staging`"),
        (error(401), "refused the keys"),
        (error(500), "the request failed (500)"),
        (prompt("Hi {{surname}}"), "version 7 has an error: unknown variable `surname`"),
    ],
)
def test_a_failed_fetch_falls_back_to_the_local_file_with_a_warning(
    load, langfuse, answer, message
):
    langfuse.script = [answer]
    result = load(USE).run(model="echo")
    assert (result.output, message in result.to_dict()["notices"][0]) == ("Hello you", True)


def test_an_override_that_drops_a_required_variable_is_warned_of(write, greeting):
    write("project/templates/mine.yaml", template("greeting", "x"))
    (found,) = ctxflow.validate(write("flow.yaml", USE), workspace="project").diagnostics
    assert (found.severity, "does not use `name`" in found.message) == ("warning", True)


def test_a_host_programs_own_langfuse_client_keeps_its_tracing(load, langfuse):
    from langfuse._client.resource_manager import LangfuseResourceManager

    langfuse.script = [prompt("Hi {{name}}")]
    assert load(USE).run(model="echo").output == "Hi you"
    # The SDK gives a later client with the same key the settings of the first.
    assert os.environ["LANGFUSE_PUBLIC_KEY"] not in LangfuseResourceManager._instances


def test_a_cached_prompt_is_refreshed_in_the_background(load, langfuse, write):
    write("templates/g.yaml", f"{GREETING}langfuse: {{cache_seconds: 1}}")
    langfuse.script = [prompt("Hi {{name}}"), prompt("Hey {{name}}", 8)]
    flow = load(USE)
    assert flow.run(model="echo").output == "Hi you"
    wait_until(lambda: flow.run(model="echo").output == "Hey you", 20)
    assert len(langfuse.requests) == 2
