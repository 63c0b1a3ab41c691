"""Each faulty flow marks with ‸ the place where its one diagnostic must point."""

import json
import textwrap

import jsonschema
import pytest
import yaml

import ctxflow
from support.command import ROOT

OUT = "\noutput: '{{ slots.a }}'"


def step(body):
    return "inputs: {name: {}}\nsteps:\n  s:\n" + textwrap.indent(body, "    ")


ERRORS = [
    ('steps:\n  s: {prompt: ‸"unclosed}\n\n\n', "YAML", "quotes"),
    ("steps:\n‸\ts: {prompt: x}", "YAML", "spaces, not tabs"),
    (step("prompt: Note‸: this"), "YAML", "put quotes around"),
    (step("prompt: ‸{{ inputs.name }}"), "needs quotes", "in quotes"),
    (step("prompt: ‸{{ inputs.name }} more"), "needs quotes", "in quotes"),
    (step("prompt: {‸% if 1 %}x{% endif %}"), "YAML", "in quotes"),
    (step("model: echo\n‸prompt：你好\nretry: 1"), "YAML", "full-width"),
    (step("prompt: a‸\x1b"), "U+001B", "remove"),
    (step("prompt: ‸!include x"), "tags", "quote"),
    ("a: &a [‸*a]", "refers to itself", "define"),
    ("steps: {s: {prompt: x}}\n‸---\nname: b", "second YAML document", "remove"),
    ("‸- a list", "not a flow", "ctxflow init"),
    ("‸", "not a flow", "ctxflow init"),
    (step("prompt: a\n‸prompt: b"), "duplicate key `prompt`", "line 4"),
    ("slots: {a: {value: 1, ‸requierd: false}}" + OUT, "unknown key", "`required`"),
    ("slots: {a: {value: 1, ‸optional: true}}" + OUT, "unknown key", "`required: false`"),
    (step("‸promt: x"), "unknown key `promt`", "`prompt`"),
    (step("prompt: x\n‸depends_on: []"), "unknown key", "`needs`"),
    ("version: ‸2\noutput: x", "`version` cannot be 2", "`1`"),
    ("inputs: {n: {type: ‸interger}}\noutput: x", "cannot be", "`integer`"),
    ("inputs: {n: {type: integer, default: ‸x}}\noutput: x", "a whole number", "change"),
    ("inputs: {‸1st: {}}\noutput: x", "cannot be a name", "begin with a letter"),
    ("slots: {a: {value: 1, required: ‸no}}" + OUT, "true or false", "`false`"),
    ("slots: {a: {value: 1, wait: ‸soon}}" + OUT, "`wait`", "200ms"),
    ("slots: {a: {value: 1, timeout: ‸0s}}" + OUT, "`timeout`", "30s"),
    ("slots: {‸a: {required: true}}" + OUT, "neither `use` nor `value`", "add"),
    ("slots: {a: {use: file, with: {path: x}, ‸value: 1}}" + OUT, "both", "keep one"),
    ("slots: {a: {use: ‸cvs}}" + OUT, "unknown producer `cvs`", "`csv`"),
    ("slots: {a: {use: ‸csv}}" + OUT, "needs the argument `file`", "`with`"),
    ("slots: {a: {use: csv, with: {‸fiel: x}}}" + OUT, "no argument `fiel`", "`file`"),
    ("slots: {a: {use: csv, with: {file: x, max_rows: ‸all}}}" + OUT, "a whole number", "give"),
    (
        "slots: {a: {use: sql, with: {database: x, query: 'select ‸{{ run.user }}'}}}" + OUT,
        "never filled in as a template",
        "params",
    ),
    ("plugins: [‸gone.py]\nslots: {a: {use: mine}}" + OUT, "no Python file", ".py"),
    (step("prompt: '你好 {{ ‸inputs.nmae }}'"), "unknown input `nmae`", "`name`"),
    (step("prompt: 'name {{ ‸name }}'"), "unknown name `name`", "`inputs.name`"),
    (step('prompt: "n\\n\\u4f60\\"{{ ‸slots.name }}"'), "unknown slot", "`inputs.name`"),
    (step("prompt: '{% if false %}{{ [‸steps.t] }}{% endif %}'"), "unknown step `t`", "`s`"),
    (step("prompt: '{{ ‸run.usr }}'"), "no field `usr`", "`user`"),
    (step("prompt: x") + "\noutput: '{{ ‸steps.s.txt }}'", "no field `txt`", "`text`"),
    (step("prompt: '{{ ‸steps[inputs.name] }}'"), "cannot tell which", "steps.NAME"),
    (step("prompt: x\nwhen: 1 < ‸inputs.n"), "unknown input `n`", "`name`"),
    (step("prompt: x\nwhen: '‸{{ 1 }} == 1'"), "single expression", "without braces"),
    (step("prompt: x\nwhen: ‸no"), "unknown name `no`", "`false`"),
    (step("prompt: x\nneeds: [‸t]"), "unknown step `t`", "`s`"),
    (step("prompt: x\nslots: {‸a: {required: true}}"), "unknown slot `a`", "declare"),
    (step("prompt: |\n  one\n\n  two ‸{{ 1 + }}\n  three"), "template syntax", "complete"),
    (step("prompt: >\n  one\n  two\n\n  ‸{% iff x %}"), "unknown tag 'iff'", "complete"),
    (step("prompt: |\n  one\n  ‸{{ inputs.name\n  and {{ 2 }}"), "template syntax", "complete"),
    (step("prompt: |\n  ‸{% if 1 %}\n  {% if 2 %}{% endif %}\n  x"), "template syntax", "endif"),
    (step("prompt: echo $‸{#items[@]}"), "template syntax", "raw"),
    (step("prompt: '{{ 1 | ‸uper }}'"), "unknown filter", "`upper`"),
    (step("prompt: \"‸{% include 'x' %}\""), "cannot load another", "`file`"),
    (step("prompt: {file: ‸gone.md}"), "there is no file", "relative"),
    ("secrets: [T]\n" + step("prompt: '{{ ‸secrets.T }}'"), "only in the `with` of", "plugin"),
    (
        "slots: {a: {use: file, with: {path: '{{ ‸secrets.T }}'}}}" + OUT,
        "unknown secret",
        "declare",
    ),
    ("models: {small: a/b}\n" + step("prompt: x\nmodel: ‸smal"), "unknown model", "`small`"),
    ("models: {m: {fallbacks: [‸echo]}}\noutput: x", "cannot be a fallback", "real model"),
    (
        step("messages:\n- {role: user, content: a}\n- ‸{role: system, content: b}"),
        "only the first message",
        "move",
    ),
    (
        "slots: {a: {value: '{{ ‸steps.t }}'}}\n"
        "steps: {s: {prompt: '{{ slots.a }}'}, t: {needs: [s], prompt: x}}",
        "cycle: slots.a -> steps.t -> steps.s -> slots.a",
        "remove",
    ),
    (step("prompt: x\nneeds: [‸s]"), "cycle: steps.s -> steps.s", "remove"),
    ("steps: {a-b: {prompt: x}}\noutput: '{{ ‸steps.a-b.text }}'", "unknown step", "steps['a-b']"),
]

FILE = "use: file, with: {path: x}"
WARNINGS = [
    (step("prompt: Hi ‸{inputs.name}"), "not filled in", "{{ inputs.name }}"),
    (step("prompt: 你好‸｛｛ inputs.name ｝｝"), "not filled in", "{{ inputs.name }}"),
    (step("prompt: ‸Fix bug #12 now"), "as a comment", "quotes"),
    ("slots: {‸a: {value: 1}}\noutput: x", "nothing reads slot `a`", "remove"),
    (f"slots: {{‸a: {{{FILE}, required: false}}}}" + OUT, "cannot arrive in time", "`wait`"),
    (
        f"slots: {{‸a: {{{FILE}, required: false, needs: [s]}}}}\n"
        "steps: {s: {prompt: x}, t: {prompt: '{{ steps.s }}{{ slots.a }}'}}",
        "cannot arrive in time",
        "`wait`",
    ),
    (
        "slots: {a: {use: file, with: {path: '{{ steps.s }}'}, required: false, wait: 1s}}\n"
        "steps: {‸s: {prompt: x}, t: {prompt: '{{ slots.a }}'}}",
        "only optional nodes read step `s`",
        "`required: false`",
    ),
    (
        "slots: {a: {value: 1}}\nsteps: {s: {prompt: x, slots: {‸a: {wait: 1}}}}" + OUT,
        "changes nothing",
        "slots.a",
    ),
]


@pytest.mark.parametrize(
    ("severity", "marked", "message", "fix"),
    [*(("error", *case) for case in ERRORS), *(("warning", *case) for case in WARNINGS)],
)
def test_a_problem_is_reported_once_at_its_place_with_a_fix(write, severity, marked, message, fix):
    before = marked[: marked.index("‸")].split("\n")
    path = write("flow.yaml", marked.replace("‸", "").encode())
    (found,) = ctxflow.validate(path).diagnostics
    assert str(found).startswith(f"{path}:{len(before)}:{len(before[-1]) + 1}: {severity}: ")
    assert message in found.message
    assert fix in found.fix
    assert found.source_line.startswith(before[-1])


@pytest.mark.parametrize(
    "rest",
    [
        ", wait: 1ms}}\nsteps: {s: {prompt: '{{ slots.a }}'}}",
        ", cache: true}}\nsteps: {s: {prompt: '{{ slots.a }}'}}",
        "}, b: {use: file, with: {path: y}}}\nsteps: {s: {prompt: '{{ slots.a }}{{ slots.b }}'}}",
        "}}\nsteps: {s: {prompt: '{{ slots.a }}'}, t: {needs: s, prompt: '{{ slots.a }}'}}",
        "}}\nsteps: {s: {prompt: '{{ slots.a }}', slots: {a: {required: true}}}}",
        "}}\nsteps: {s: {prompt: x}}" + OUT,
    ],
)
def test_an_optional_slot_that_something_gives_time_draws_no_warning(load, rest):
    assert load(f"slots: {{a: {{{FILE}, required: false{rest}").warnings == ()


def test_every_problem_is_reported_at_once_in_order(write):
    text = """
        slots:
          a: {use: nope, requierd: 1}
          a: {value: 2}
          b: {value: 1}
        steps:
          s: {prompt: "{{ slots.a }}{{ steps.s }}", timeout: x}
          t: {prompt: "{{ 1 | }}"}
    """
    with pytest.raises(ctxflow.FlowError) as caught:
        ctxflow.load(write("flow.yaml", text))
    assert [found.line for found in caught.value.diagnostics] == [2, 2, 3, 4, 6, 6, 7]


def test_the_caret_lines_up_under_chinese_text(write):
    (found,) = ctxflow.validate(write("f.yaml", "output: 你好 {{ x }}")).diagnostics
    assert str(found).split("\n")[1:3] == ["  1 | output: 你好 {{ x }}", "    | " + " " * 16 + "^"]


def test_a_problem_in_a_prompt_file_is_reported_in_that_file(write):
    prompt = write("p.md", "one\r\ntwo {{ inputs.x }}".encode("utf-16"))
    (found,) = ctxflow.validate(write("f.yaml", "steps: {s: {prompt: {file: p.md}}}")).diagnostics
    assert (found.file, found.line, found.column) == (str(prompt), 2, 8)


@pytest.mark.parametrize("word", ["no", "on", "1:30"])
def test_a_default_stays_the_text_that_was_written(load, word):
    assert (
        load(f"inputs:\n  a:\n    default: {word}\noutput: '{{{{ inputs.a }}}}'").run().output
        == word
    )


def test_scalars_follow_yaml_1_2_and_merges_work(load):
    flow = load("""
        slots:
          a: &base {value: [no, on, 1:30, 2024-13-45, 010, 0x1F, 1e-3, ~, True, 1_000, '5', .inf]}
          b: {<<: *base, when: true}
        output: "{{ slots.b if slots.a }}"
    """)
    assert flow.run().output == [
        "no",
        "on",
        "1:30",
        "2024-13-45",
        10,
        31,
        0.001,
        None,
        True,
        "1_000",
        "5",
        ".inf",
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_a_flow_reads_the_same_however_it_was_saved(write, encoding):
    text = (
        "inputs:\r\n  名字: {default: 世界}\r\noutput: |\r\n  你好，{{ inputs.名字 }}\r\n  再见\r\n"
    )
    assert ctxflow.load(write("f.yaml", text.encode(encoding))).run().output == "你好，世界\n再见\n"


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(50))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        pytest.param(BOMB, "500,000 values", id="aliases"),
        pytest.param(f"a: &a {'x' * 10**6}\nb: [{'*a, ' * 99}]", "characters", id="long aliases"),
        pytest.param("a: " + "[" * 100_000, "64 levels", id="nesting"),
        pytest.param(TOWER, "64 levels", id="nesting by alias"),
        pytest.param("#" * 9_000_000, "8,388,608 bytes", id="size"),
        pytest.param(
            "slots:\n" + "".join(f"  s{n}: 1\n" for n in range(20_001)), "20,000", id="nodes"
        ),
        pytest.param(f"output: '{{{{ {'(' * 999}1{')' * 999} }}}}'", "too deeply", id="template"),
    ],
)
def test_a_flow_past_a_limit_is_refused(write, text, limit):
    (found,) = ctxflow.validate(write("f.yaml", text.encode())).diagnostics
    assert limit in found.message


def test_a_long_chain_declared_backwards_runs(load):
    lines = [
        f"  s{n}: {{value: '{{{{ slots.s{n - 1} + 1 }}}}', lazy: true}}" for n in range(1500, 0, -1)
    ]
    flow = load("\n".join(["slots:", *lines, "  s0: {value: 0}", "output: '{{ slots.s1500 }}'"]))
    assert flow.run().output == 1500


def test_an_editor_can_check_the_shipped_flows_against_the_schema():
    schema = json.loads((ROOT / "schemas/flow.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    flows = [
        yaml.safe_load(path.read_text("utf-8"))
        for path in (ROOT / "flows").glob("*.yaml")
        if "." not in path.stem
    ]
    assert flows
    assert all(
        validator.is_valid(flow) and not validator.is_valid(flow | {"x": 1}) for flow in flows
    )
