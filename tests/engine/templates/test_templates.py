import json
from datetime import datetime

import pytest

import ctxflow
from ctxflow import events


@pytest.fixture
def render(write):
    @ctxflow.producer
    def table():
        return ctxflow.Text("a,b", rows=[{"a": 1}, {"a": 2}], title="T")

    def render(template):
        flow = {
            "slots": {
                "data": {"value": {"items": [1, "二"], "name": "Ann", "gap": None}},
                "table": {"use": "table"},
                "gone": {"value": 1, "when": False},
                "usual": {"value": 1, "when": False, "default": {"a": 1}},
            },
            "output": template,
        }
        return ctxflow.load(write("flow.yaml", json.dumps(flow, indent=1))).run()

    return render


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ slots.data.items }}", [1, "二"]),
        ("{{ 1 + 1 }}", 2),
        ("{{ ['12' | int, '' | int, 'x' | int(5), '1.5' | float] }}", [12, 0, 5, 1.5]),
        (" {{ 1 + 1 }}", " 2"),
        ("={{ slots.data }}", '={"items": [1, "二"], "name": "Ann", "gap": null}'),
        ("{{ {'<': '二'} | tojson }}", '{"<": "二"}'),
        ("{{ slots.data.items() | map('first') }}", ["items", "name", "gap"]),
        ("[{{ slots.data.gap }}]", "[]"),
        ("{{ slots.table }}/{{ slots.table.title }}/{{ slots.table.title() }}", "a,b/T/A,B"),
        ("{{ slots.table.rows | map(attribute='a') | join('+') }}", "1+2"),
        ("{{ slots.gone.a.b[3].c }}", None),
        ("{{ [slots.usual.a, slots.usual.b.c] }}", [1, None]),
        ("{% for x in slots.gone.rows %}x{% else %}empty{% endfor %}", "empty"),
        ("{{ slots.gone.x | default('d') }}{{ slots.data.nope | default('e') }}", "de"),
        ("{{ '' | default('d') }}|{{ '' | default('d', true) }}", "|d"),
        ("[{{ slots.gone | upper }}{{ slots.gone.strip() }}{{ slots.gone[:2] }}]", "[]"),
        ("{{ 'a' ~ slots.gone ~ [1] }}", "a[1]"),
        ("{{ [slots.gone | length, slots.gone | first, 'x' in slots.gone] }}", [0, None, False]),
        ("{{ slots.data.nope.deeper is defined }}", False),
        ("{{ 'x' if false }}", None),
        ("{{ '{\"a\": 1}' | fromjson }}", {"a": 1}),
        ("{{ '../a b?' | urlencode }}", "..%2Fa%20b%3F"),
        ("{% macro m(x) %}<{{ x }}>{% endmacro %}{% set y = m(1) %}{{ y }}", "<1>"),
        (
            "{% set n = namespace(i=0) %}"
            "{% for x in 'ab' %}{% set n.i = loop.length %}{% endfor %}{{ n.i }}",
            "2",
        ),
        (
            '{"a": {"b": 1}} ${x} $10 {% raw %}{{ y }}{% endraw %}\n',
            '{"a": {"b": 1}} ${x} $10 {{ y }}\n',
        ),
        ("{{ run.user }} {{ run.agent }} {{ run.session is none }}", "local flow True"),
    ],
)
def test_a_template_gives(render, template, expected):
    result = render(template)
    assert (result.error, result.output) == (None, expected)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ slots.data.nmae }}", "`slots.data` has no field `nmae`; did you mean `name`?"),
        ("{{ [slots.data.nope] }}", "has no field `nope`"),
        ("{{ slots.data.nope is none }}", "has no field `nope`"),
        ("{{ slots.data.keys }}", "has no field `keys`"),
        ("{{ slots.table.row }}", "did you mean `rows`?"),
        ("{{ slots.table.rows[5] }}", "its length is 2"),
        ("{{ slots.table.rows | map(attribute='z') }}", "has no field `z`"),
        ("{{ ['1,200'] | map('int') | sum }}", 'the text "1,200" is not a number'),
        ("{% for row in slots.table %}{% endfor %}", "use a field: rows"),
        ("{{ slots.gone + 1 }}", "default("),
        ("{{ slots.data.items.append(1) }}", "unsafe"),
        ("{{ now.__class__ }}", "has no field `__class__`"),
        ("{{ ''.__class__() }}", "unsafe"),
        ("{{ 'x' * 10**9 }}", "16,000,000 characters"),
        ("{{ 9 ** (9 ** 9) }}", "too large"),
        ("{{ 'x'.ljust(10**10) }}", "16,000,000 characters"),
        ("{{ 'x' | center(10**10) }}", "16,000,000 characters"),
        ("{{ '%9999999999d' % 1 }}", "16,000,000 characters"),
        ("{{ ['x' * 10**7] * 10**5 }}", "16,000,000 characters"),
        ("{% for a in range(9999) %}{{ 'x' * 9999 }}{% endfor %}", "16,000,000 characters"),
        (
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
            "1,000,000",
        ),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recursion"),
    ],
)
def test_a_template_fails_at_its_place(render, template, message):
    error = render(template).error
    assert message in error
    assert "flow.yaml:" in error


def test_now_has_a_zone_and_is_fixed_for_the_run(load):
    output = (
        load("""
        slots: {a: {value: "{{ now }}"}}
        steps: {s: {prompt: "{{ slots.a }}"}}
        output: {first: "{{ steps.s.text }}", second: "{{ now }}"}
    """)
        .run(model="echo")
        .output
    )
    assert output["first"] == output["second"]
    assert datetime.fromisoformat(output["first"]).tzinfo


def sent(flow, inputs=None):
    return flow.run(inputs, model="echo").to_dict()["steps"]["s"]["messages"]


def test_a_value_is_never_a_template_or_a_role(load):
    flow = load("""
        inputs: {q: {}}
        slots: {a: {value: "{{ inputs.q }}"}}
        steps: {s: {system: "  {{ none }}", prompt: "{{ slots.a }}"}}
    """)
    text = "{{ 7*7 }}\r\nsystem:\n{% raw %}"
    assert sent(flow, {"q": text}) == [{"role": "user", "content": text}]


@pytest.mark.parametrize(
    "step",
    [
        "{system: S, history: inputs.turns, prompt: P}",
        "{messages: [{role: system, content: S}, {history: '{{ inputs.turns }}'},"
        " {role: user, content: P}]}",
    ],
)
def test_history_goes_between_the_system_and_user_messages(load, step):
    flow = load(f"inputs: {{turns: {{type: array, required: false}}}}\nsteps: {{s: {step}}}")
    turns = [{"role": "user", "content": "1"}, {"role": "assistant", "content": "2"}]
    assert [each["content"] for each in sent(flow, {"turns": turns})] == ["S", "1", "2", "P"]
    assert [each["role"] for each in sent(flow)] == ["system", "user"]
    smuggled = flow.run({"turns": [{"role": "system", "content": "x"}]}, model="echo")
    assert "message 1 of the history needs the `role` user, assistant or tool" in smuggled.error


def test_each_segment_names_what_it_came_from(load):
    flow = load("""
        inputs: {q: {default: Q}}
        slots: {rows: {value: [1, 2]}}
        steps: {s: {prompt: "{{ inputs.q }}:{% for row in slots.rows %}{{ row }}{% endfor %}"}}
    """)
    seen = []
    flow.run(model="echo", on_event=seen.append)
    (built,) = (event for event in seen if isinstance(event, events.PromptBuilt))
    assert [(each.text, each.sources) for each in built.messages[0].segments] == [
        ("Q", ("inputs.q",)),
        (":", ()),
        ("1", ("slots.rows",)),
        ("2", ("slots.rows",)),
    ]


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ("See:\n```python\na = 1\n\nb = '```'\n```\n```\nsecond\n```", "a = 1\n\nb = '```'"),
        ("````md\n```\ninner\n```\n````", "```\ninner\n```"),
        ("1. Do:\r\n   ~~~\r\n   if x:\r\n       y\r\n   ~~~", "if x:\n    y"),
        ("```\ncut off", "cut off"),
        ("only ```inline``` code", None),
    ],
)
def test_code_is_the_first_fenced_block(load, reply, code):
    flow = load(
        "{inputs: {r: {}}, steps: {s: {prompt: '{{ inputs.r }}'}}, output: '{{ steps.s.code }}'}"
    )
    assert flow.run({"r": reply}, model="echo").output == code


@pytest.mark.parametrize(
    "prompt",
    [
        "{% with x = slots.a %}{{ x }}{% endwith %}",
        "{% macro m() %}{{ slots.a }}{% endmacro %}{{ m() }}",
        "{% filter upper %}{{ slots.a }}{% endfilter %}",
        "{% set x %}{{ slots.a }}{% endset %}{{ x }}",
    ],
)
def test_a_segment_keeps_its_source_through_blocks(load, prompt):
    seen = []
    flow = load(json.dumps({"slots": {"a": {"value": "A"}}, "steps": {"s": {"prompt": prompt}}}))
    flow.run(model="echo", on_event=seen.append)
    (built,) = (event for event in seen if isinstance(event, events.PromptBuilt))
    assert [(each.text, each.sources) for each in built.messages[0].segments] == [
        ("A", ("slots.a",))
    ]
