import pytest

import ctxflow
from support.command import ROOT
from support.conversations import sent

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
        "R\n\na,b\n1,2",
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
