"""The fuzz targets.

Each takes any bytes, and may raise only ctxflow's own errors. They write to the working directory.
"""

import json
from contextlib import suppress
from pathlib import Path

from jsonschema import Draft202012Validator

import ctxflow
from ctxflow.data.messages import Reply, ToolCall
from ctxflow.replies.json_data import read_json
from ctxflow.replies.step_value import step_value
from ctxflow.replies.text_checks import syntax_findings
from ctxflow.tools.tool_calls import parse_calls
from ctxflow_cli.batches.rows import read_rows
from ctxflow_plugins.csv import csv
from support.command import ROOT

INPUTS = {"text": "a\n你好", "n": 3, "rows": [{"a": 1}, {"a": None}], "map": {"k": [1.5]}}
SCHEMA = Draft202012Validator({"required": ["a"], "multipleOf": 0.5})


def flow(data):
    Path("fuzzed.yaml").write_bytes(data)
    if ctxflow.validate("fuzzed.yaml", plugins=False).ok and b"plugins" not in data:
        ctxflow.load("fuzzed.yaml").graph()


def template(data):
    declared = {name: {"default": value, "type": _type(value)} for name, value in INPUTS.items()}
    text = json.dumps(
        {"inputs": declared, "output": data.decode(errors="ignore")}, ensure_ascii=False
    )
    Path("fuzzed.yaml").write_text(text, "utf-8")
    error = ctxflow.load("fuzzed.yaml").run(record=False).error
    assert error is None or error.startswith("the output failed: fuzzed.yaml:"), error


def _type(value):
    return {str: "string", int: "integer", list: "array", dict: "object"}[type(value)]


def table(data):
    """Call the readers directly, since a run would turn any exception into a failed slot."""
    Path("fuzzed").write_bytes(data)
    with suppress(ctxflow.CtxflowError):
        csv(Path("fuzzed"))
    list(read_rows(Path("fuzzed"), ["text"]))


def reply(data):
    text = data.decode(errors="surrogateescape")
    step_value(text), read_json(text, SCHEMA)
    for language in (None, "python", "json", "yaml", "toml", "xml"):
        syntax_findings(language, text)
    call = ToolCall.of("", "f", text)
    parse_calls(Reply("m", "", tool_calls=(call,)), set())


def history(data):
    Path("fuzzed").write_bytes(data)
    stored = ctxflow.UserContext(f"user {hash(data)}")
    stored.import_("fuzzed", embed=False)
    json.dumps(list(stored.export(everything=True)), allow_nan=False)


def seeds(target):
    formats, flows = ROOT / "tests/releases/formats", ROOT / "flows"
    texts = {
        "template": [
            "{{ inputs.text | upper | truncate(5) }} {{ inputs.map.k[0] * inputs.n }}",
            "{% for r in inputs.rows if r.a %}{{ loop.index ~ r | tojson }}{% else %}-{% endfor %}",
            "{% set x = inputs.rows | map(attribute='a') | list %}{{ x[1:] + [now.year] }}",
            "{% macro m(a) %}{{ '%s' % a }}{% endmacro %}{{ m(inputs.text.split()) | default(1) }}",
            "{{ {'a': range(inputs.n) | batch(2) | list, 'b': 2 ** 3 // 1 is odd} }}",
        ],
        "table": ['标题\n\ntext;n\n"a;""b""";1,5\r\n007;2026/3/2\n', '{"text": "a", "n": 1.5}\n'],
        "reply": [
            '<think>x</think>\n```json\n{"a": [1, "`"]}\n```',
            "**a.py**\n~~~python\ndef f(x): return 1\n~~~",
            "```xml\n<a b='1'/>\n```\n```toml\na = 1\n```",
            "```yaml\na: &b [2026-01-01, !!int 1]\nc: *b\n```",
        ],
        "history": [
            "\n".join(map(json.dumps, json.loads((formats / "store-2.json").read_bytes())))
        ],
    }
    files = {
        "flow": [*(each for each in flows.glob("*.yaml") if "." not in each.stem)],
        "table": [*flows.glob("excel2admin/*.xlsx")],
    }
    found = [each.encode() for each in texts.get(target.__name__, ())]
    return found + [each.read_bytes() for each in sorted(files.get(target.__name__, ()))]


TARGETS = {each.__name__: each for each in (flow, template, table, reply, history)}


def attempt(target, data):
    with suppress(ctxflow.CtxflowError):
        target(data)
