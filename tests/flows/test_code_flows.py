"""Tests the exact messages of issue-to-code, review-to-fix and code-review."""

import json

import pytest

import ctxflow
from support.command import ROOT
from support.conversations import sent
from support.scripted_models import ScriptedReplies

FORMAT = (
    "Give each file in full, in a fenced block that names its language, "
    "with its path on the line above."
)
RULES = (
    "## Project rules\nThese come from CODEAGENT.md. "
    "Where they differ from your habits, follow them.\n\nUse tabs.\n\n"
)
OUTRANKS = (
    "The current instruction outranks all that was said before it. If the two conflict, follow "
    f"the instruction, and begin your reply by pointing out the conflict.\n{FORMAT}"
)
CODE = "```python\nx = 1\n```"
APPROVED = '{"problems": [], "approved": true}'


def shipped(name, *replies):
    flow, pending = ctxflow.load(ROOT / f"flows/{name}.yaml"), list(replies)
    ScriptedReplies(m=lambda prompt: pending.pop(0))
    assert flow.warnings == ()
    return flow


def sample(flow):
    return flow.read_inputs(ROOT / "flows" / flow.name / "inputs.json")


def test_issue_to_code_with_a_title_alone():
    flow = shipped("issue-to-code", CODE, APPROVED)
    result = flow.run({"title": "T", "tests": False}, model="test/m")
    assert sent(result, "work[1]/write") == [
        ("system", "You are a careful software engineer."),
        (
            "user",
            "## Issue: T\n\n## Task\n"
            f"Write the code that resolves the issue, and nothing beyond it.\n{FORMAT}",
        ),
    ]
    assert (result.output, result.to_dict()["steps"]["work"]["rounds"]) == (CODE, 1)


def test_issue_to_code_with_everything_is_reviewed_and_repaired(write):
    write("CODEAGENT.md", "Use tabs.")
    better = CODE.replace("1", "2")
    flow = shipped(
        "issue-to-code", CODE, '{"problems": ["P"], "approved": false}', better, APPROVED
    )
    inputs = {"title": "T", "body": "B", "labels": ["a", "b"], "discussion": "D", "docs": True}
    result = flow.run(inputs, model="test/m")
    assert sent(result, "work[1]/review")[1][1] == (
        f"## Issue: T\nB\n\n## Earlier discussion\nD\n\n{RULES}## Proposed code\n{CODE}\n\n"
        "## Task\nReview the code. List only problems that must be fixed before it can close the "
        "issue.\nIt must have tests.\nIt must have documentation.\nApprove it if there are none."
    )
    assert sent(result, "work[2]/write")[1][1] == (
        f"## Issue: T\nLabels: a, b\nB\n\n## Earlier discussion\nD\n\n{RULES}"
        f"## Your last attempt\n{CODE}\n\n## What the review found\n- P\n\n"
        "## Task\nRepair your last attempt, so that it resolves the issue.\n"
        f"Add tests for the new behaviour.\nAdd documentation for its users.\n{FORMAT}"
    )
    assert result.output == better


def test_issue_to_code_makes_the_comment_being_answered_the_request():
    flow = shipped("issue-to-code", CODE, APPROVED)
    result = flow.run(sample(flow) | {"answering": "IC_sample1"}, model="test/m")
    prompt = sent(result, "work[1]/write")[1][1]
    assert "outranks the discussion: Please drop punctuation too.\n" in prompt
    assert "Earlier discussion" not in prompt


@pytest.mark.parametrize(
    ("mode", "task"),
    [
        (
            "fix",
            "Fix each problem that the review comments raise.\n\nChange only what the fix needs.",
        ),
        (
            "continue",
            "Carry on with the work, and finish what is still open.\n\n"
            "Build on the code as it is, and keep what works.",
        ),
    ],
)
def test_review_to_fix_has_a_default_task_for_each_mode(mode, task):
    result = shipped("review-to-fix", CODE).run({"mode": mode, "comments": "C"}, model="test/m")
    assert sent(result, "change") == [
        ("system", "You are a careful software engineer, working on a pull request."),
        ("user", f"## Review comments\nC\n\n## Current instruction\n{task}\n{OUTRANKS}"),
    ]


def test_review_to_fix_puts_the_instruction_after_all_history(write):
    write("CODEAGENT.md", "Use tabs.")
    flow = shipped("review-to-fix", CODE, CODE)
    first = {"instruction": "Return 0.", "code": write("a.py", "x = 0\n")}
    flow.run(first, model="test/m", session="s")
    result = flow.run({"instruction": "Raise.", "history": "H"}, model="test/m", session="s")
    assert sent(result, "change")[1:] == [
        ("user", "Return 0."),
        ("assistant", CODE),
        (
            "user",
            f"## History\nH\n\n## Code\na.py\n```\nx = 0\n```\n\n{RULES}"
            f"## Current instruction\nRaise.\n\nChange only what the fix needs.\n{OUTRANKS}",
        ),
    ]


def test_review_to_fix_acts_on_the_line_comment_being_answered():
    flow = shipped("review-to-fix", CODE)
    prompt = sent(flow.run(sample(flow) | {"answering": "501"}, model="test/m"), "change")[1][1]
    assert prompt.count("divides by zero") == 1
    assert "Return 0 for it. (on stats.py, line 2)\n" in prompt
    with pytest.raises(ctxflow.InputError, match="did you mean `fix`"):
        flow.run({"mode": "fixx"})


def test_code_review_gives_checked_findings(write):
    finding = {"category": "security", "severity": "high", "path": "a.py", "line": 1}
    finding |= {"problem": "P", "suggestion": "S"}
    replies = [json.dumps({"findings": [f]}) for f in (finding | {"category": "style"}, finding)]
    flow = shipped("code-review", *replies)
    result = flow.run({"diff": write("d", "+x\n"), "about": "A"}, model="test/m")
    system, user = sent(result, "review")
    assert system[1].startswith("You are an exacting code reviewer.\n\nReply with JSON alone.")
    assert user[1] == (
        "## Purpose\nA\n\n## Diff\n+x\n\n## Task\n"
        "Review the lines that this diff adds or removes, for:\n"
        "- correctness: wrong results, unhandled cases, races;\n"
        "- security: injection, leaked secrets, missing checks of access;\n"
        "- performance: needless work, or work that grows too fast with the input;\n"
        "- design: what will make the next change harder.\n"
        "Report each real problem once, the most serious first, with its line in the new file. "
        "If there is none, report none."
    )
    assert result.output == {"findings": [finding]}
    assert flow.run({"diff": write("d", "")}, model="test/m").output == {"findings": []}


def test_issue_to_code_keeps_the_code_if_no_review_can_be_had():
    result = shipped("issue-to-code", CODE, "?", "?", "?").run({"title": "T"}, model="test/m")
    assert result.output == CODE
    assert "went without step `review`" in result.to_dict()["notices"][-1]


def test_review_to_fix_keeps_roles_alternating_and_both_an_instruction_and_its_comment():
    flow = shipped("review-to-fix", CODE, CODE)
    flow.run(sample(flow), model="test/m", session="s")
    inputs = sample(flow) | {"answering": "501", "instruction": "Add types."}
    messages = sent(flow.run(inputs, model="test/m", session="s"), "change")
    assert messages[1:3] == [("user", "(no text)"), ("assistant", CODE)]
    assert "Add types.\nThe comment to act on: An empty list" in messages[3][1]
