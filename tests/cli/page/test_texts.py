import re

from ctxflow_cli.reports.translations import CHINESE
from support.command import ROOT

CLI = ROOT / "cli/ctxflow_cli"


def texts(pattern, *files):
    return {each for file in files for each in re.findall(pattern, file.read_text("utf-8"))}


def test_each_text_of_the_page_has_one_translation():
    used = texts(r'\bt\("(.*?)"[,)]', *(CLI / "page").glob("*.js"))
    assert used == texts(r'(?m)^  "(.*?)": "', CLI / "page/chinese.js")


def test_each_label_of_the_report_is_translated():
    files = (CLI / "reports" / name for name in ("page.html", "macros.html", "formatting.py"))
    used = texts(r'\b_\("(.*?)"[ )]', *files)
    assert len(used) > 30
    assert used <= CHINESE.keys()
