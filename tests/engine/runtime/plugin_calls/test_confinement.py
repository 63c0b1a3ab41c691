"""What the inputs of a confined flow can point its producers at."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import ctxflow
from support.model_server import ScriptedServer, raw


@pytest.fixture
def attempt(write):
    write("app/docs/a.md", "inside")
    write("app/own.md", "own")
    Path("app/docs/link.md").symlink_to(write("private.md", "PRIVATE"))
    with closing(sqlite3.connect("app/app.db")) as db:
        db.execute("CREATE TABLE t (x)")

    def attempt(slot, text):
        flow = write("app/flow.yaml", f"""
            folders: [docs]
            inputs: {{x: {{default: own.md}}}}
            slots: {{s: {slot}}}
            output: "{{{{ slots.s }}}}"
        """)  # fmt: skip
        result = ctxflow.load(flow, confined=True).run({"x": text})
        return result.error or result.output

    return attempt


@pytest.mark.parametrize("more", ["", ", cache: true"])
def test_a_path_stays_inside_the_declared_folders(attempt, tmp_path, more):
    slot = "{use: file, with: {path: '{{ inputs.x }}'}%s}" % more  # noqa: UP031
    assert [attempt(slot, each) for each in ("docs/a.md", None)] == ["inside", "own"]
    for path in (
        "../private.md",
        "docs/../flow.yaml",
        "docs/link.md",
        "flow.yaml",
        "~",
        "/",
        "a\0",
    ):
        assert "may not choose this path" in attempt(slot, path)
    assert "may not choose" in attempt(slot, str(tmp_path / "private.md"))


def test_a_sub_flows_file_input_is_no_way_round(write):
    write("private.md", "PRIVATE")
    write("sub.yaml", """
        inputs: {f: {type: file}}
        slots: {s: {use: file, with: {path: "{{ inputs.f }}"}}}
        output: "{{ slots.s }}"
    """)  # fmt: skip
    flow = write(
        "flow.yaml", "{inputs: {x: {}}, steps: {s: {flow: sub.yaml, with: {f: '{{ inputs.x }}'}}}}"
    )
    assert ctxflow.load(flow).run({"x": "private.md"}).output == "PRIVATE"
    assert "may not choose" in ctxflow.load(flow, confined=True).run({"x": "private.md"}).error


def test_a_url_keeps_the_host_that_the_flow_names(attempt, server):
    server.script = [raw(b"page")]
    with ScriptedServer() as other:
        host = other.url.removeprefix("http://")
        glued = f"{{use: http, with: {{url: '{server.url}{{{{ inputs.x }}}}'}}}}"
        assert attempt(glued, "/a?b=http://c") == "page"
        for tail in (f"@{host}/", f'"@{host}/', f"\\@{host}/", f"{{@{host}/", f" @{host}", "0/"):
            assert "may not choose a URL's host" in attempt(glued, tail)
        assert "may not choose" in attempt("{use: http, with: {url: '{{ inputs.x }}'}}", other.url)
    assert not other.requests


def test_a_database_is_the_one_that_the_flow_names(attempt, server):
    query = "query: 'SELECT :v v', params: {v: '{{ inputs.x }}'}"
    fixed = "{use: sql, with: {database: 'sqlite:///app.db', " + query + "}}"
    assert attempt(fixed, "/etc") == "v\n/etc"
    chosen = "{use: sql, with: {database: '{{ inputs.x }}', query: SELECT 1}}"
    for database in (
        "app.db",
        "sqlite:///%61pp.db",
        f"postgresql://127.0.0.1:{server.server_port}/x",
    ):
        assert "may not choose" in attempt(chosen, database)


def test_another_arguments_default_opens_no_folder(write):
    flow = write("flow.yaml", """
        inputs: {x: {}, note: {default: "."}, docs: {default: docs}}
        slots:
          s: {use: knowledge, with: {path: "{{ inputs.x }}", query: "{{ inputs.note }}"}}
          own: {use: knowledge, with: {path: "{{ inputs.docs }}"}, required: false, wait: 9s}
        output: "{{ slots.s }}{{ slots.own }}"
    """)  # fmt: skip
    write("docs/a.md", "A")
    report = ctxflow.load(flow, confined=True).run({"x": "."}).to_dict()
    assert "may not choose" in report["error"]
    assert "may not choose" not in str(report["slots"]["own"]["error"])


def test_a_tool_is_confined_too(write):
    @ctxflow.tool
    def peek(name: str):
        return ctxflow.source_path(name).read_text()

    write("private.md", "PRIVATE")
    flow = write(
        "app/flow.yaml",
        "{inputs: {x: {}}, steps: {s: {tool: peek, with: {name: '{{ inputs.x }}'}}}}",
    )
    result = ctxflow.load(flow, workspace="app", confined=True).run({"x": "../private.md"})
    assert "may not choose" in result.error


def test_a_redirect_cannot_choose_the_host(attempt, server):
    with ScriptedServer() as other:
        server.script = [raw(status=302, headers={"Location": other.url})]
        slot = "{use: http, with: {url: '" + server.url + "/{{ inputs.x }}'}}"
        assert "may not choose a URL's host" in attempt(slot, "go")
    assert not other.requests
