import pytest

import ctxflow
from support.command import ROOT
from support.conversations import sent
from support.scripted_models import ScriptedReplies
from support.workbooks import write_workbook

SAMPLES = ROOT / "flows/excel2admin"


@pytest.fixture
def flow():
    return ctxflow.load(ROOT / "flows/excel2admin.yaml")


@pytest.fixture
def messages(flow, write):
    write("docs/a.md", "# A\nText.")

    def messages(**inputs):
        result = flow.run(
            {"request": "R", "docs": "docs", "system_prompt": "S"} | inputs, model="echo"
        )
        return [each["content"] for each in result.to_dict()["steps"]["write"]["messages"]]

    return messages


def test_the_messages_with_everything(messages, write):
    sheet = write("t.csv", "Title\na;b\n1;2")
    assert messages(sheet=sheet, tree_id=2) == [
        "S\n\n## A\nText.\n\nCurrent package: helpdesk",
        "R\n\na,b\n1,2\n\nAbout the sheet:\n- Title",
    ]


@pytest.mark.parametrize("inputs", [{}, {"tree_id": 99}, {"tree_id": 2, "database": "gone.db"}])
def test_without_a_package_or_sheet_their_parts_are_absent(messages, inputs):
    assert messages(**inputs) == ["S\n\n## A\nText.", "R"]


def test_a_session_keeps_the_sheet_and_the_users_own_words(flow, write):
    write("docs/a.md", "# A\nText.")
    steady, sheet = {"docs": "docs", "system_prompt": "S"}, write("t.csv", "a,b\n1,2")
    flow.run(steady | {"request": "R", "sheet": sheet}, model="echo", session="s")
    sheet.unlink()
    result = flow.run(steady | {"request": "Now add a priority column"}, model="echo", session="s")
    assert sent(result, "write") == [
        ("system", "S\n\n## A\nText."),
        ("user", "R"),
        ("assistant", "R\n\na,b\n1,2"),
        ("user", "Now add a priority column\n\na,b\n1,2"),
    ]


@pytest.mark.parametrize("given", [None, ""])
def test_there_is_a_default_system_prompt(messages, given):
    assert messages(system_prompt=given)[0].startswith("You write admin pages")


@pytest.mark.parametrize(
    ("inputs", "title", "row"),
    [
        ("inputs.json", "## Fields", '31001,"Printer jams, twice a day",high,007,2026-03-02'),
        ("inputs-zh.json", "## 字段", "31001,打印机经常卡纸,高,007,2026-03-02"),
    ],
)
def test_the_samples(flow, inputs, title, row):
    report = flow.run(flow.read_inputs(SAMPLES / inputs), model="echo").to_dict()
    system, user = (each["content"] for each in report["steps"]["write"]["messages"])
    assert title in system
    assert "Charts" not in system
    assert user.split("\n")[3] == row
    assert (report["notices"], flow.warnings) == ([], ())


GOOD = "```python\nclass Page:\n    title = '工单'\n```"
OLD = "class Page:\n    title = 'mine'\n"


def saving(flow, *replies, **inputs):
    pending = list(replies)
    models = ScriptedReplies(m=lambda prompt: pending.pop(0) if len(pending) > 1 else pending[0])
    inputs = {"request": "R", "write": True, "overwrite": True} | inputs
    return flow.run(inputs, model="test/m", allow="write"), models


@pytest.mark.parametrize(
    ("bad", "says"),
    [
        ("```python\nclass Page(:\n```", "admin.py does not parse"),
        ("```python\n# ... the rest is unchanged ...\n```", "leaves code out"),
        ("```python\nclass Page:\n    x = 1\n    # 其余代码保持不变\n```", "leaves code out"),
        ("```python\n```", "admin.py is empty"),
        ("Sorry, I cannot.", "no fenced block"),
    ],
)
def test_broken_code_is_repaired_first_and_never_saved(flow, write, bad, says):
    file = write("admin.py", OLD)
    result, _ = saving(flow, bad)
    assert (result.status, file.read_text()) == ("failed", OLD)
    result, models = saving(flow, bad, GOOD)
    assert says in models.prompts("m")[1]
    assert (result.output, file.read_text("utf-8")) == (GOOD, "class Page:\n    title = '工单'\n")


def test_the_code_is_still_given_if_its_file_exists(flow, write):
    file = write("admin.py", OLD)
    result, models = saving(flow, GOOD, overwrite=False)
    assert (result.status, result.output, file.read_text()) == ("failed", GOOD, OLD)
    assert ("admin.py exists" in result.error, len(models.calls)) == (True, 1)


def test_a_second_file_in_the_reply_is_named(flow):
    result, _ = saving(flow, f"{GOOD}\nmodels.py\n```python\nx = 1\n```")
    assert result.to_dict()["notices"] == [
        "step `save`: only admin.py is saved; the reply also gives models.py"
    ]


def test_the_answer_streams_when_nothing_is_to_be_saved(flow):
    seen = []
    flow.run({"request": "R"}, model="echo", on_event=seen.append)
    assert [e.is_answer for e in seen if isinstance(e, ctxflow.events.TextStreamed)] == [True]


def test_a_follow_up_keeps_the_instructions_the_docs_and_the_package(flow, write):
    write("docs/a.md", "# A\nText.")
    given = {"request": "R", "docs": "docs", "system_prompt": "S", "tree_id": 2}
    flow.run(given, model="echo", session="s")
    result = flow.run({"request": "More"}, model="echo", session="s")
    assert sent(result, "write")[0] == ("system", "S\n\n## A\nText.\n\nCurrent package: helpdesk")


def test_a_large_workbook_gives_its_unit_a_sample_and_its_rules(messages, tmp_path):
    rules = ["必填，唯一的编号", "必填，不得为负数"]
    rows = [["单位：万元"], ["编号", "金额"], *([n, n * 2] for n in range(1, 2001)), rules]
    book = write_workbook(tmp_path / "b.xlsx", {"封面": [["x"]], "预算": rows})
    lines = messages(sheet=book, tab="预算")[1].split("\n")
    assert (lines[2], lines[32], lines[33]) == ("编号,金额", "30,60", ",".join(rules))
    assert lines[35:37] == ["About the sheet:", "- 单位：万元"]
    assert "1,970 of 2,000 rows were left out" in lines[-1]
