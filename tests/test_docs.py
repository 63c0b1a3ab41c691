"""The examples in the README and the docs do what they show."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support.command import ROOT, ctxflow
from support.reference import PAGE, reference

BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def run(command, in_shell):
    """A command that needs nothing of a shell takes the quicker way, unless it is `in_shell`."""
    if command.startswith("ctxflow ") and not (in_shell or re.search(r"[|<>&;$*#]", command)):
        return ctxflow(*shlex.split(command)[1:])
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(command, shell=True, env=env, capture_output=True, encoding="utf-8")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "```console" in page.read_text("utf-8")],
    ids=lambda p: p.name,
)
def test_the_examples_print_what_they_show(page):
    blocks = BLOCK.findall(page.read_text("utf-8"))
    for _, title, text in blocks:
        if title:
            Path(title).parent.mkdir(exist_ok=True)
            Path(title).write_text(text, "utf-8")
    sessions = "".join(text for language, _, text in blocks if language == "console")
    for example in re.split(r"^\$ ", sessions, flags=re.MULTILINE)[1:]:
        command, _, shown = example.partition("\n")
        done = run(command, in_shell=page == PAGES[0])
        pattern = ".*".join(map(re.escape, shown.strip().split("...")))
        assert re.fullmatch(pattern, done.stdout.strip(), re.DOTALL), (
            command,
            done.stdout,
            done.stderr,
        )


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        text = (page.parent / target if target else page).read_text("utf-8", "replace")
        headings = map(anchor_of, re.findall(r"^#+ (.+)", text, re.M))
        assert not anchor or anchor in headings


def test_the_command_reference_is_up_to_date():
    assert PAGE.read_text("utf-8") == reference(), "run `make docs`"


@pytest.mark.parametrize("page", ["architecture.md", "development.md"])
def test_the_files_that_a_page_names_exist(page):
    text = (ROOT / "docs" / page).read_text("utf-8")
    paths = {each for each in re.findall(r"`([\w./]+/[\w./]*)`", text) if "NAME" not in each}
    folders = ROOT, ROOT / "engine/ctxflow"
    assert len(paths) > 5
    assert {path for path in paths if not any((each / path).exists() for each in folders)} == set()
