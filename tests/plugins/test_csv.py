import csv as standard_csv
import io
import zipfile
from datetime import date, datetime

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import ctxflow
from ctxflow.testing import call_producer
from ctxflow_plugins.csv import csv
from support.workbooks import (
    DIVISION_BY_ZERO,
    EMPTY_RESULT,
    Formatted,
    Link,
    Padded,
    write_workbook,
)


def read(file, **arguments):
    return call_producer(csv, {"file": file, **arguments}).value


@pytest.fixture(params=["xlsx", "xls", "ods"])
def book(request, tmp_path):
    return lambda sheets, merges=(): write_workbook(tmp_path / f"b.{request.param}", sheets, merges)


def test_cells_come_out_as_people_see_them(book):
    cells = {
        "31001": 31001,
        "0.3": 0.1 + 0.2,
        "0.00001": 1e-5,
        "13800138000": 13800138000,
        "007": "007",
        "0042": Padded(42, 4),
        "2026-03-02": date(2026, 3, 2),
        "2026-03-02T09:30:00": datetime(2026, 3, 2, 9, 30),
        "#DIV/0!": DIVISION_BY_ZERO,
        'a, "b" | c\n第二行': 'a, "b" | c\n第二行',
    }
    table = read(
        book({"s": [["n", "value"], *([n, value] for n, value in enumerate(cells.values()))]})
    )
    assert [row["value"] for row in table.rows] == list(cells)
    assert [row[1] for row in standard_csv.reader(io.StringIO(table))] == ["value", *cells]
    assert table.notes == ["Cells with errors: B10."]


def test_titles_move_to_notes_merges_repeat_and_the_description_row_stays(book):
    rows = [
        [],
        [None, "Stock list"],
        [],
        [None, "Group", "Item", "Count"],
        [None, "Tools", "Saw", 2],
        [None, None, "Axe", 3],
        [],
        [None, "One of five", "Free text", "A whole number"],
    ]
    table = read(book({"s": rows}, merges=[(1, 1, 1, 3), (4, 1, 5, 1)]))
    assert (
        table == "Group,Item,Count\nTools,Saw,2\nTools,Axe,3\nOne of five,Free text,A whole number"
    )
    assert table.columns == ["Group", "Item", "Count"]
    assert table.notes == ["Stock list", "Merged cells repeat their value: B2:D2, B5:B6."]
    assert read(book({"s": rows}), header=5).columns == ["Tools", "Saw", "2"]


def test_it_says_which_sheets_it_left_out(book):
    path = book({"blank": [], "一": [["a"], [1]], "2024": [["b"], [2]], "unused": []})
    called = call_producer(csv, {"file": path})
    assert called.value == "a\n1"
    assert called.value.notes == ['Read sheet "一"; left out "2024". Choose one with `sheet`.']
    assert called.warnings == [f"{path.name}: {called.value.notes[0]}"]
    assert read(path, sheet=3) == read(path, sheet="2024") == read(path, sheet=2024) == "b\n2"
    with pytest.raises(ctxflow.ProducerError, match='choose from "blank", "一"'):
        read(path, sheet="other")


def test_the_contents_decide_the_format_not_the_name(book, write):
    assert read(write("a.csv", book({"s": [["a"], [1]]}).read_bytes())) == "a\n1"
    assert read(write("a.xls", "a\tb\n1\t2")) == "a,b\n1,2"


def test_a_damaged_workbook_gets_a_plain_error(book, write):
    data = book({"s": [["a"], [1]]}).read_bytes()
    with pytest.raises(ctxflow.ProducerError, match="damaged"):
        read(write("cut.xlsx", data[:700]))


def test_a_formula_without_a_saved_result_is_not_blanked(tmp_path):
    table = read(write_workbook(tmp_path / "b.xlsx", {"s": [["a", "b"], [1, "=A2*2"]]}))
    assert table == "a,b\n1,=A2*2"
    assert "no saved result" in table.notes[0]


def test_an_ods_formula_whose_result_is_empty_text_is_blank(tmp_path):
    table = read(write_workbook(tmp_path / "b.ods", {"s": [["a", "b"], [1, EMPTY_RESULT]]}))
    assert (table, table.notes) == ("a,b\n1,", [])


ROWS = [["编号", "名称", "备注"], ["007", "螺丝, 大", "a;b"], ["31001", 'say "hi"', "x|y"]]


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize(
    ("encoding", "ending"), [("utf-8-sig", "\r\n"), ("utf-16", "\n"), ("gbk", "\r")]
)
def test_text_reads_the_same_however_it_was_saved(write, separator, encoding, ending):
    text = io.StringIO()
    rows = [["库存表"], [], ROWS[0], ROWS[1], ["", "", ""], ROWS[2]]
    standard_csv.writer(text, delimiter=separator, lineterminator=ending).writerows(rows)
    table = read(write("a.csv", text.getvalue().encode(encoding)))
    assert table == '编号,名称,备注\n007,"螺丝, 大",a;b\n31001,"say ""hi""",x|y'
    assert table.notes == ["库存表"]


@pytest.mark.parametrize(
    ("text", "columns", "count"),
    [
        ("sep=;\na;b,c\n1;2", ["a", "b,c"], 1),
        ("a;b\n1,5;2,5\n3,5;4,5", ["a", "b"], 2),
        ('a, b\n1, "x, y"', ["a", "b"], 1),
        ("name\nSmith; J\nLee\nWu", ["name"], 3),
        ("a,b,\n1,2,\n", ["a", "b"], 1),
        ("id,id,,id_2\n1,2,3,4", ["id", "id_3", "column_3", "id_2"], 1),
        (",value\nx,1\ny,2", ["column_1", "value"], 2),
        (",name,city\nx,Ann,Oslo", ["column_1", "name", "city"], 1),
        ("a,b\n1,2,3,4\n5,6", ["a", "b", "column_3", "column_4"], 2),
        ("Sales\nregion,2023,2024\nnorth,1,2", ["region", "2023", "2024"], 1),
        ("Exported:,today\nname,city,team\nAnn,Oslo,red", ["name", "city", "team"], 1),
        ("Date,2026-01-02\nname,age,team\nAnn,3,red", ["name", "age", "team"], 1),
        ("Report,spring\nname,age,team\nAnn,3,red", ["name", "age", "team"], 1),
        ("Title\nname,city\nAnn,\nBob,", ["name", "city"], 2),
        ("name,born,\nAnn,1990,moved\nBob,1985,", ["name", "born", "column_3"], 2),
        ("Review\nGreat\nLoved it\nGood, but slow\nBad", ["Review", "column_2"], 4),
        ("Task,,,Owner\na,b,c,d\ne,f,g,h", ["Task", "column_2", "column_3", "Owner"], 2),
        ("Betrag\n1,50\n2,75", ["Betrag", "column_2"], 2),
        ("Name, Vorname;Preis, EUR\nMüller, Hans;1,50", ["Name, Vorname", "Preis, EUR"], 1),
        ('title\tyear\n"Heroes\t1977\nLow\t1977\n12" mix\t1980', ["title", "year"], 3),
        ('a,b\n"x"y,1\n"two\nlines",2', ["a", "b"], 2),
        (
            "地区,2025,,2026,\n,收入,成本,收入,成本\n北,1,2,3,4",
            ["地区", "2025 收入", "2025 成本", "2026 收入", "2026 成本"],
            1,
        ),
        ("a,b", ["a", "b"], 0),
        ("\n\n", [], 0),
    ],
)
def test_the_header_is_found(write, text, columns, count):
    table = read(write("a.csv", text))
    assert (table.columns, len(table.rows)) == (columns, count)


def test_a_sheet_may_have_no_header(write):
    table = read(write("a.csv", "1,2\n3,4"), header=False)
    assert (table, table.rows[0]) == ("1,2\n3,4", {"column_1": "1", "column_2": "2"})


@pytest.mark.parametrize(
    ("last", "kept", "note"),
    [
        ("唯一的整数,必填", True, "3 of 5 rows were left out"),
        (',"Required, at most 20 letters"', True, "describes the columns"),
        ("6,name6", False, "4 of 6 rows were left out"),
    ],
)
def test_max_rows_keeps_a_closing_description_row_and_says_what_it_left_out(
    write, last, kept, note
):
    lines = ["id,name", *(f"{n},name{n}" for n in range(1, 6)), last]
    table = read(write("a.csv", "\n".join(lines)), max_rows=2)
    assert table.split("\n") == lines[:3] + [last] * kept
    assert note in table.notes[0]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(st.text(',;|\t"\r\n 中a1'), min_size=2, max_size=2), min_size=1))
def test_any_cells_read_back_the_same(write, cells):
    rows = [["id", "a", "b"], *([str(n), *row] for n, row in enumerate(cells))]
    text = io.StringIO()
    standard_csv.writer(text).writerows(rows)
    table = read(write("a.csv", text.getvalue().encode()))
    assert list(standard_csv.reader(io.StringIO(table, newline=""))) == rows


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (b'a,b\n1,2\n3,"open\n5,6', "at line 3 never closes"),
        (b'a,b\n"x,1\ny,2\n12" mix,3', "at line 2 never closes"),
        (b"<html><table>", "a web page"),
        (b"\x89PNG\x00\x00\x00\x00", "not text"),
        (b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"), "password"),
    ],
)
def test_what_cannot_be_read_names_the_file_and_the_cause(write, data, says):
    with pytest.raises(ctxflow.ProducerError, match=f"a.csv: .*{says}"):
        read(write("a.csv", data))


def test_a_stray_far_cell_is_refused_before_memory_is_filled(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(ctxflow.ProducerError, match="limit of 5,000,000 cells"):
        read("far.xlsx")


def test_a_workbook_that_unpacks_too_large_is_refused():
    with zipfile.ZipFile("big.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/workbook.xml", b" " * 270_000_000)
    with pytest.raises(ctxflow.ProducerError, match="unpacks to over the limit"):
        read("big.xlsx")


@pytest.mark.parametrize(
    ("typed", "expected", "notes"),
    [
        (["2026/3/2", "2026/12/31 9:05"], ["2026-03-02", "2026-12-31T09:05:00"], 0),
        (["2026年3月2日", "", "日期，必填"], ["2026-03-02", "", "日期，必填"], 0),
        (["01/02/2026", "31/01/2026"], ["2026-02-01", "2026-01-31"], 0),
        (["1/2/2026", "1/31/2026"], ["2026-01-02", "2026-01-31"], 0),
        (["01/02/2026", "03/04/2026"], None, 1),
        (["2026/3/2", "2026/13/40"], None, 0),
    ],
)
def test_typed_dates_become_iso_only_where_there_is_one_reading(write, typed, expected, notes):
    table = read(write("a.csv", "\n".join(["id,day", *(f"1,{each}" for each in typed)])))
    assert [row["day"] for row in table.rows] == (expected or typed)
    assert len(table.notes) == notes


def test_a_fence_around_the_text_is_dropped(write):
    assert read(write("a.csv", b"```csv\na,b\n1,xy\n```\n")) == "a,b\n1,xy"


def test_stray_nuls_are_dropped_but_many_need_the_encoding_to_be_given(write):
    text = "name,city\nAnn Marie,Paris\nRobert,Newcastle upon Tyne"
    assert read(write("a.csv", f"{text}\0\n".encode())) == text
    padded = write("b.csv", b"a,b\n1\x00,xy\x00\x00\x00")
    with pytest.raises(ctxflow.ProducerError, match="give its encoding"):
        read(padded)
    assert read(padded, encoding="utf-8") == "a,b\n1,xy"


def test_a_merged_header_of_two_rows_becomes_one(book):
    rows = [["Area", "Sales", None], [None, "2025", "2026"], ["north", 1, 2]]
    table = read(book({"s": rows}, merges=[(0, 0, 1, 0), (0, 1, 0, 2)]))
    assert table == "Area,Sales 2025,Sales 2026\nnorth,1,2"


@pytest.mark.parametrize(
    ("text", "warns"),
    [("Top\na,b\nc,d", True), ("Top\n\na,b\nc,d", False), ("Top\na,b\nc,1", False)],
)
def test_it_says_so_when_a_title_might_have_been_part_of_the_table(write, text, warns):
    called = call_producer(csv, {"file": write("a.csv", text)})
    assert (called.value.notes, len(called.warnings)) == (["Top"], warns)


def test_a_header_of_three_rows_keeps_every_level(book):
    rows = [
        ["Sales by shop"],
        ["shop", "2024", None, None, None, "2025", None, None, None],
        [None, *["H1", None, "H2", None] * 2],
        [None, *["in", "out"] * 4],
        ["north", *range(8)],
    ]
    halves = [(2, left, 2, left + 1) for left in (1, 3, 5, 7)]
    table = read(book({"s": rows}, merges=[(1, 0, 3, 0), (1, 1, 1, 4), (1, 5, 1, 8), *halves]))
    names = [f"{y} H{h} {way}" for y in (2024, 2025) for h in (1, 2) for way in ("in", "out")]
    assert (table.columns, table.notes[0]) == (["shop", *names], "Sales by shop")


def test_units_are_noted_by_column_or_by_cell_and_values_stay(book):
    rate, weight = Formatted(0.045, "0.0%", "4.5%"), Formatted(2, '0.0 "kg"', "2.0 kg")
    rows = [
        ["plan", "rate", "weight", "price", "count"],
        ["甲", rate, weight, Formatted(120, '"$"#,##0.00_);("$"#,##0.00)', "$120.00"), 1],
        ["乙", rate, weight, Formatted(120, "[Red]#,##0 [$€-407]", "120 €"), 2],
        ["丙", None, weight, 120, Formatted(1200, "#,##0", "1,200")],
    ]
    table = read(book({"s": rows}))
    assert table.split("\n")[1] == "甲,0.045,2,120,1"
    assert table.notes == [
        'The unit of column "rate" is %. Percentages are fractions: 0.045 means 4.5%.',
        'The unit of column "weight" is kg.',
        'The units of column "price" differ: D2 (甲) $, D3 (乙) €, D4 (丙) none.',
    ]


@pytest.mark.parametrize("kind", ["xlsx", "ods"])
def test_the_addresses_of_links_are_given(tmp_path, kind):
    rows = [["item", "manual"], ["fan", Link("open", "https://example.com/fan?a=1&b=2")]]
    table = read(write_workbook(tmp_path / f"b.{kind}", {"s": rows}))
    assert table == "item,manual\nfan,open"
    assert table.links == [{"cell": "B2", "text": "open", "url": "https://example.com/fan?a=1&b=2"}]
    assert "`.links`: B2 links to https://example.com/fan" in table.notes[0]


@pytest.mark.parametrize("encoding", ["utf-8", "gbk", "utf-16"])
def test_a_web_page_that_is_named_as_a_workbook_gives_its_largest_table(write, encoding):
    page = """<html xmlns:x="urn:x"><style>td {color: red}</style><table><td>导出的报表</table>
        <TABLE><tr><th rowspan=2>商品<th colspan="2">数量<tr><th>入库<th>出库
        <tr><td><a href="/a">螺栓 &amp;
        螺母</a><td>1,200<td>30<br>件</TABLE>"""
    table = read(write("a.xls", page.encode(encoding)))
    assert table.rows == [{"商品": "螺栓 & 螺母", "数量 入库": "1,200", "数量 出库": "30\n件"}]
    assert (table.links[0]["url"], table.notes[-1][:17]) == ("/a", "Read table 2 of 2")


def test_the_headings_above_an_html_table_are_its_notes(write):
    page = "<h2>单位：<b>万元</b></h2><table><caption>2025</caption><tr><td>a<td>b<tr><td>1<td>2"
    table = read(write("report.xls", page))
    assert (table.notes, table.rows) == (["单位：万元", "2025"], [{"a": "1", "b": "2"}])


def test_a_title_as_wide_as_the_header_gives_a_notice(write):
    file = write("a.csv", "Name,Phone,,Dept\nAnn,,none,Sales\nBob,123,456,IT\n")
    assert "set `header`" in call_producer(csv, {"file": file}).warnings[0]
