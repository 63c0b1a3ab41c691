import json

import pytest

from support.command import ROOT, ctxflow
from support.providers import Providers

GRAPH = """
    slots:
      a: {value: 1}
      end: {use: file, with: {path: x}, required: false, wait: 200ms}
    steps:
      s: {prompt: "{{ slots.a }}{{ slots.end }}"}
    output: "{{ steps.s }}"
"""


def test_validate_takes_folders_and_passes_over_other_yaml(write):
    write("d/good.yaml", "output: x")
    write("d/deep/bad.yml", "steps: {s: {promt: x}}")
    write("d/inputs.yaml", "question: why")
    done = ctxflow("validate", "d")
    assert done.returncode == 2
    assert done.stdout.startswith("d/deep/bad.yml:1:13: error: unknown key `promt`\n")
    assert done.stdout.endswith("d/deep/bad.yml: 1 error\nd/good.yaml: ok\n")
    bad, good = json.loads(ctxflow("validate", "d", "--json").stdout)["flows"]
    assert (bad["diagnostics"][0]["column"], good["ok"]) == (13, True)


def test_validate_runs_no_producer_and_warnings_do_not_fail_it(write, tmp_path):
    write(
        "p.py",
        "import ctxflow\nopen('imported', 'w')\n@ctxflow.producer\ndef p(): open('ran', 'w')",
    )
    flow = write("f.yaml", "{plugins: [p.py], slots: {a: {use: p}}, output: x}")
    assert ctxflow("validate", flow, "--no-plugins").returncode == 0
    assert not (tmp_path / "imported").exists()
    assert ctxflow("validate", flow).stdout.endswith("ok, 1 warning\n")
    assert ((tmp_path / "imported").exists(), (tmp_path / "ran").exists()) == (True, False)


def test_graph_dashes_optional_edges(write):
    flow = write("f.yaml", GRAPH)
    assert ctxflow("graph", flow).stdout.splitlines()[5:] == [
        "  n0 --> n2",
        "  n1 -.->|wait 200ms| n2",
        "  n2 --> n3",
    ]
    dot = ctxflow("graph", flow, "--format", "dot").stdout
    assert '"slots.a" -> "steps.s";' in dot
    assert '"slots.end" -> "steps.s" [style=dashed, label="wait 200ms"];' in dot


@pytest.mark.parametrize(
    "name", sorted(path.stem for path in (ROOT / "flows").glob("*.yaml") if "." not in path.stem)
)
def test_init_gives_a_flow_that_runs_and_never_overwrites(tmp_path, model, name):
    model.script = [Providers(rounds=0)]  # A scripted model that can pass the flows' checks.
    done = ctxflow(*ctxflow("init", name, "new").stderr.split()[2:])
    if name == "announcement":
        assert done.returncode == 3
        done = ctxflow("resume", "last", "--answer", "yes")
    assert (done.returncode, done.stderr, bool(done.stdout)) == (0, "", True)
    (tmp_path / f"new/{name}.yaml").write_text("mine")
    assert ctxflow("init", name, "new").returncode == 2
    assert (tmp_path / f"new/{name}.yaml").read_text() == "mine"
    assert name in ctxflow("init", "--list").stdout


def test_plugins_lists_the_built_in_producers_with_their_arguments():
    listed = {each["name"]: each for each in json.loads(ctxflow("plugins", "--json").stdout)}
    assert listed.keys() >= {"csv", "file", "http", "knowledge", "package_lookup", "sql"}
    assert listed["csv"]["arguments"][0] == {
        "name": "file",
        "accepts": "a path",
        "required": True,
        "default": None,
    }


def test_bad_usage_exits_with_2():
    assert ctxflow("run").returncode == 2
