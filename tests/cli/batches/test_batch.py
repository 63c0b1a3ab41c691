import codecs
import csv
import json
import threading
from pathlib import Path

import openpyxl
import pytest

from ctxflow_cli.batches.rows import read_rows
from support.command import ctxflow, start, wait_until
from support.model_server import error, reply
from support.terminal import Terminal

FLOW = """
    inputs: {text: {type: string}, n: {type: integer, default: 1}}
    steps: {s: {prompt: "{{ inputs.text * inputs.n }}"}}
"""
TABLE = 'text,n,note\n你好,2,"a,\nb"\n工单已经处理,,\n'


@pytest.fixture(autouse=True)
def flow(write):
    write("flow.yaml", FLOW)


def batch(rows, out="out.jsonl", *more):
    return ctxflow("batch", "flow.yaml", rows, "-o", out, *(more or ("--model", "echo")))


def results(*keys, file="out.jsonl"):
    lines = Path(file).read_text("utf-8").splitlines()
    return [tuple(json.loads(line)[key] for key in keys) for line in lines]


def echoing(handler):
    text = handler.body["messages"][-1]["content"]
    reply(text)(handler)


@pytest.mark.parametrize(
    "data",
    [
        TABLE.encode(),
        TABLE.replace("\n", "\r\n").replace(",\r\nb", ",\nb").encode("utf-8-sig"),
        TABLE.encode("gbk"),
        TABLE.replace("好", "好\0").encode(),
        TABLE.replace(",", "\t").replace("a\t", "a,").encode("utf-16"),
        ("sep=;\n" + TABLE.replace(",", ";").replace("a;", "a,")).encode(),
        ("Export of 2026\n\n" + TABLE.replace("text,n", " Text ,N") + ",,\n").encode(),
    ],
)
def test_a_table_is_read_however_it_was_saved(write, data):
    assert [row.values for row in read_rows(write("rows.csv", data), ["text", "n"], None)] == [
        {"text": "你好", "n": "2", "note": "a,\nb"},
        {"text": "工单已经处理", "n": "", "note": ""},
    ]


def test_a_stray_quote_costs_only_its_own_row(write):
    rows = read_rows(write("r.csv", 'text,n\n"open,1\nb,2\n"c" d,3\ne,4,5\n'), ["text"], None)
    assert [(row.number, row.problem and row.problem[:11], row.values["text"]) for row in rows] == [
        (2, 'a quote (")', ""),
        (3, None, "b"),
        (4, None, "c d"),
        (5, "it has more", "e"),
    ]


def test_a_workbook_gives_rows_by_their_numbers():
    book = openpyxl.Workbook()
    for row in (["Tickets"], [], ["text", "n"], ["a", 2], ["b", "x"]):
        book.active.append(row)
    book.save("rows.xlsx")
    assert "error: row 5: input `n` must be a whole number" in batch("rows.xlsx").stderr
    assert results("row", "output") == [(4, "aa"), (5, None)]


def test_bad_rows_are_reported_and_only_they_are_run_again(write, model):
    model.script = [echoing]
    write("rows.jsonl", '{"text": "a"}\n{oops\n\n{"n": 2}\n{"text": "a"}\n{"text": "z", "id": 7}\n')
    done = batch("rows.jsonl", "out.jsonl", "-j", "1")
    assert done.returncode == 1
    assert "row 2: this is not JSON" in done.stderr
    assert "row 4: input `text` is missing" in done.stderr
    assert "3 of 5 rows done, 2 failed, 48 tokens, cost unknown" in done.stderr
    write("rows.jsonl", '{"text": "new"}\n{"text": "a"}\n{"text": "b"}\n{"text": "a"}\n')
    assert batch("rows.jsonl", "out.jsonl", "-j", "1").returncode == 0
    assert results("row", "output") == [(1, "new"), (2, "a"), (3, "b"), (4, "a")]
    assert results("inputs", "output", file="out.old.jsonl") == [({"text": "z", "id": 7}, "z")]
    assert len(model.requests) == 5
    assert sorted(each.name for each in Path().glob("*out*")) == ["out.jsonl", "out.old.jsonl"]


@pytest.mark.parametrize("out", ["out.jsonl", "out.csv"])
def test_after_a_kill_no_finished_call_is_repeated(write, model, out):
    write("flow.yaml", FLOW.replace('}}"}}', """}}"}, t: {prompt: "{{ steps.s }}!"}}"""))
    write("rows.csv", "text\nx\ny\nz\n")
    never = threading.Event()
    model.script = [echoing, echoing, echoing, reply(never), echoing]
    process = start("batch", "flow.yaml", "rows.csv", "-o", out, "-j", "1")
    wait_until(lambda: len(model.requests) == 4)
    assert "another batch" in batch("rows.csv", out).stderr
    process.kill()
    process.communicate()
    with Path(out).open("a") as file:
        file.write('{"row": 2, "sta' if out == "out.jsonl" else '"2","do')
    assert batch("rows.csv", out, "-j", "1").returncode == 0
    asked = [each.body["messages"][0]["content"] for each in model.requests]
    assert asked == ["x", "x!", "y", "y!", "y!", "z", "z!"]
    assert [Path(out).read_text("utf-8").count(f'"{each}!"') for each in "xyz"] == [1, 1, 1]


def test_no_cell_becomes_a_formula(write):
    write("flow.yaml", FLOW + '    output: {said: "{{ steps.s.text }}", n: "{{ -inputs.n }}"}')
    texts = ["=1+1", " +cmd", "-2+3", "@SUM(A1)", "\t=x", "＝1", "a;=1", "-5"]
    write("rows.jsonl", "\n".join(json.dumps({"text": each, "=c": 1}) for each in texts))
    batch("rows.jsonl", "out.csv")
    before = Path("out.csv").read_bytes()
    assert "8 were done before" in batch("rows.jsonl", "out.csv").stderr
    assert before == Path("out.csv").read_bytes() and before.startswith(codecs.BOM_UTF8)
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    safe = [f"'{each}" for each in texts[:6]] + texts[6:]
    assert [row["text"] for row in rows] == [row["output.said"] for row in rows] == safe
    assert (rows[0]["'=c"], rows[0]["output.n"]) == ("1", "-1")


@pytest.mark.parametrize(
    ("rows", "out", "says"),
    [
        ("other\nx\n", "out.csv", "has no column `text`"),
        ("text\n", "out.csv", "has no rows"),
        ('[{"text": "a"},', "out.csv", "is not valid JSON"),
        ("text\nx\n", "rows.csv", "would replace the rows"),
        ("text\nx\n", "mine.jsonl", "is not as this batch writes it"),
        ("text\nx\n", "mine.csv", "is not as this batch writes it"),
        ("text\nx\n", "out.xlsx", ".jsonl, .csv or .tsv"),
    ],
)
def test_a_batch_that_cannot_work_changes_nothing(write, rows, out, says):
    mine = [write(name, '{"precious": 1}') for name in ("mine.jsonl", "mine.csv")]
    write("rows.csv", rows)
    done = batch("rows.csv", out)
    assert (done.returncode, says in done.stderr) == (2, True), done.stderr
    assert {each.read_text() for each in mine} == {'{"precious": 1}'}


def test_a_terminal_shows_a_bar_with_the_cost_and_rows_are_bounded(write, model):
    go = threading.Event()
    model.script = [reply("a", usage=(100_000, 0)), error(400), reply("b", go)]
    write("rows.csv", "text\n" + "x\n" * 9)
    options = ("-o", "out.csv", "-j", "2", "--model", "openai/gpt-4o-mini")
    terminal = Terminal("batch", "flow.yaml", "rows.csv", *options)
    terminal.wait_for("1 of 9 rows done, 1 failed, 100,000 tokens, $0.0150")
    wait_until(lambda: len(model.requests) >= 4)
    assert len(model.requests) == 4
    go.set()
    assert "8 of 9 rows done" in terminal.finish()


def test_rows_from_a_pipe_name_files_here_and_a_changed_flow_is_pointed_out(write):
    text = "inputs: {f: {type: file}}\nslots: {a: {use: file, with: {path: '{{ inputs.f }}'}}}\n%s"
    write("note", "N")
    for output in ("output: '{{ slots.a }}'", "output: 'new {{ slots.a }}'"):
        write("flow.yaml", text % output)
        rows = b'{"f": "note"}\n{"f": 1e999}'
        said = ctxflow("batch", "flow.yaml", "-", "-o", "out.jsonl", stdin=rows).stderr
    assert results("output") == [("N",), (None,)]
    assert "earlier version of the flow" in said and "no number 1e999" in said


def test_an_encoding_can_be_named(write):
    rows = read_rows(write("r.csv", "text\n谢谢".encode("gbk")), ["text"], encoding="gbk")
    assert next(rows).values == {"text": "谢谢"}


PRICES = """
    inputs: {price: {type: number}, count: {type: integer, default: 0}}
    output: "{{ [inputs.price, inputs.count] }}"
"""


@pytest.mark.parametrize(
    ("table", "expected", "says"),
    [
        ("price;count\n1.250;1\n8,25;1.000\n", [[1250, 1], [8.25, 1000]], "2 of 2"),
        ('price,count\n"1,200","1,200"\n$8.25,2\n', [[1200, 1200], [8.25, 2]], "2 of 2"),
        ("price;count\n1 234,50 €;\n(2,5);\n", [[1234.5, 0], [-2.5, 0]], "2 of 2"),
        ("price;count\n￥1,23,456.5;\n$2;\n", [[123456.5, 0], [2, 0]], "mixes $ and ¥"),
        ("price;count\n1,200;\n3;\n", [None, [3, 0]], "could be 1200 or 1.200"),
        ("price;count\n1.250;\n3;\n", [[1.25, 0], [3, 0]], "taking `.` as the decimal mark"),
        ("price;count\n1.5;\n2,5;\n", [[1.5, 0], None], "must be a number"),
    ],
)
def test_a_column_of_numbers_has_one_reading(write, table, expected, says):
    write("flow.yaml", PRICES)
    assert says in batch(write("rows.csv", table)).stderr
    assert [output for (output,) in results("output")] == expected


@pytest.mark.parametrize(
    "rows",
    [
        json.dumps([{"text": "你好"}, {"text": "b", "n": 2}], indent=2),
        "<table><tr><th>text<th>n<tr><td>你好<td><tr><td>b<td>2</table>",
    ],
)
def test_rows_may_be_a_json_array_or_an_html_table(write, rows):
    assert batch(write("rows.txt", rows)).returncode == 0
    assert results("output") == [("你好",), ("bb",)]


def test_a_broken_header_is_named(write):
    assert "the header in row 1 is broken: a quote" in batch(write("r.csv", '"text\na\n')).stderr


def test_empty_outputs_are_counted(write, model):
    model.script = [reply(""), reply("ok")]
    done = batch(write("rows.csv", "text\na\nb\n"), "out.jsonl", "-j", "1")
    assert "2 of 2 rows done, 0 failed, 1 with an empty output" in done.stderr


def test_an_edit_to_an_included_library_template_is_another_version(write):
    write("flow.yaml", "inputs: {text: {type: string}}\nsteps: {s: {template: outer}}")
    write("templates/outer.yaml", "id: outer\ncontent: \"{% include 'inner' %}\"")
    for number, rows in enumerate(["text\na\n", "text\na\nb\n"]):
        write("templates/inner.yaml", f"id: inner\ncontent: version {number}")
        done = batch(write("rows.csv", rows))
    assert "1 of the results are from another model or an earlier version" in done.stderr
    assert len(set(results("made_with"))) == 2
