"""Tests the `project_config`, `skills` and `github_thread` producers."""

import json
import os

import pytest

import ctxflow
from ctxflow.testing import call_producer
from ctxflow_plugins.github_thread import github_thread
from ctxflow_plugins.project_config import project_config
from ctxflow_plugins.skills import skills


@pytest.mark.parametrize("cache", ["false", "true"])
def test_project_config_follows_the_file_as_it_comes_changes_and_goes(load, write, cache):
    flow = load(
        f"slots: {{c: {{use: project_config, cache: {cache}}}}}\noutput: '{{{{ slots.c }}}}'"
    )
    assert (flow.run().output, flow.run().output.exists) == ("", False)
    write("AGENTS.md", "Use tabs.")
    assert flow.run().output.name == "AGENTS.md"
    file = write("CODEAGENT.md", "---\ntemplates: []\n---\n用空格。".encode("gbk"))
    found = flow.run().output
    assert (found, found.path, found.size) == ("用空格。", str(file), file.stat().st_size)
    before = file.stat()
    write("CODEAGENT.md", "---\ntemplates: []\n---\n用制表。".encode("gbk"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert flow.run().output == "用制表。"
    file.unlink()
    assert flow.run().output == "Use tabs."


def test_project_config_takes_other_names_and_no_link_out(write, tmp_path):
    write("project/RULES.md", "")
    assert call_producer(project_config, {"workspace": "project", "names": "RULES.md"}).value.exists
    (tmp_path / "project/CODEAGENT.md").symlink_to(write("private.txt", "private"))
    with pytest.raises(ctxflow.ProducerError, match="leads out of the workspace"):
        call_producer(project_config, {"workspace": "project"})


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ({"names": ["SQL", "testing"]}, ["sql", "testing"]),
        ({"names": "testing，发布"}, ["testing", "发布"]),
        ({"query": "write a database migration"}, ["sql"]),
        ({"names": "testing", "query": "怎么发布新版本", "k": 1}, ["testing", "发布"]),
        ({"query": "zebra"}, []),
    ],
)
def test_skills_are_picked_by_name_or_by_relevance(write, arguments, names):
    write("s/db/SKILL.md", "---\nname: sql\ndescription: Database migrations\n---\nBind values.")
    write("s/db/reference.md", "database migration details")
    write("s/testing.md", "One behaviour for each test.")
    write("s/发布.md", "发布版本之前先打标签。")
    value = call_producer(skills, {"path": "s", **arguments}).value
    assert ([each["name"] for each in value.skills], len(value.available)) == (names, 3)
    assert ("## sql\nBind values." in value) == ("sql" in names)


def test_an_unknown_skill_is_an_error_with_a_suggestion(write):
    write("s/testing.md", "x")
    with pytest.raises(ctxflow.ProducerError, match="did you mean `testing`"):
        call_producer(skills, {"path": "s", "names": "testnig"})


def rest(id, login, hour, body, **more):
    time = {"submitted_at" if "state" in more else "created_at": f"2026-03-02T{hour:02}:00:00Z"}
    return {"id": id, "user": login and {"login": login}, "body": body, **time, **more}


PULL = rest(
    1, "a", 1, "Adds x.", title="X", number=5, head={}, comments=2, labels=[{"name": "bug"}]
)
COMMENTS = [rest(11, None, 3, "Later.\r\n## Reviews"), rest(10, "b", 2, "First.")]
LINES = [
    rest(20, "c", 4, "Rename.", path="x.py", line=9, start_line=7),
    rest(21, "c", 5, "Gone.", path="y.py", line=None, original_line=3),
]
REVIEWS = [
    rest(30, "c", 6, "", state="COMMENTED"),
    rest(31, "c", 7, "", state="APPROVED"),
    rest(32, "d", 8, "A draft.", state="PENDING"),
]


def test_a_pull_request_from_the_rest_api(write):
    write("pull/1.json", json.dumps(PULL).encode("utf-16"))
    write("pull/2.json", json.dumps(COMMENTS[:1]) + json.dumps(COMMENTS))
    write("pull/3.json", json.dumps([LINES, REVIEWS]))
    assert call_producer(github_thread, {"file": "pull"}).value.split("\n\n") == [
        "# Pull request #5: X\nLabels: bug",
        "## Description\n@a at 2026-03-02T01:00:00Z:\n> Adds x.",
        "## Comments",
        "@b at 2026-03-02T02:00:00Z:\n> First.",
        "@ghost at 2026-03-02T03:00:00Z:\n> Later.\n> ## Reviews",
        "## Line comments",
        "@c at 2026-03-02T04:00:00Z, on x.py:7-9:\n> Rename.",
        "@c at 2026-03-02T05:00:00Z, on y.py:3 (outdated):\n> Gone.",
        "## Reviews",
        "@c at 2026-03-02T07:00:00Z, approved",
    ]


@pytest.mark.parametrize("answering", [42, "42", "IC_a"])
def test_an_issue_from_gh_leaves_out_the_comment_being_answered_and_empty_sections(answering):
    comment = {"id": "IC_a", "url": "x#issuecomment-42", "author": {"login": "b"}, "body": "Do it."}
    issue = {"number": 5, "title": "X", "body": None, "labels": [], "comments": [comment]}
    value = call_producer(github_thread, {"data": issue, "answering": answering}).value
    assert (value, value.discussion, value.current["body"]) == ("# Issue #5: X", "", "Do it.")


def test_a_webhooks_own_comment_is_the_one_being_answered():
    event = {"action": "created", "pull_request": PULL, "comment": LINES[0]}
    value = call_producer(github_thread, {"data": [event, LINES]}).value
    assert (value.current["line"], [each["id"] for each in value.line_comments]) == (9, [21])


def test_a_cap_drops_the_oldest_comments(load):
    comments = [rest(n, "a", n, f"comment {n}") for n in range(1, 20)]
    flow = load("""
        inputs: {data: {type: array}}
        slots: {t: {use: github_thread, with: {data: "{{ inputs.data }}"}, max_tokens: 120}}
        output: "{{ slots.t }}"
    """)
    text = flow.run({"data": [PULL, comments]}, model="echo").output
    assert ["Adds x." in text, "## Comments" in text, text.endswith("comment 19")] == [True] * 3
    assert "comment 9" not in text


@pytest.mark.parametrize(
    ("text", "says"),
    [('{"message": "Not Found"}', "It says: Not Found"), ("title: x", "not JSON"), ("", "no JSON")],
)
def test_what_is_not_a_thread_is_named(write, text, says):
    with pytest.raises(ctxflow.ProducerError, match=says):
        call_producer(github_thread, {"file": write("t.json", text)})
