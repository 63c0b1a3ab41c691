"""`save_code` never replaces a file with part of its text."""

import pytest

import ctxflow
from ctxflow.replies.step_value import step_value
from ctxflow.testing import call_tool
from ctxflow_plugins.tools.creating import save_code

README = "# Count\n\nSet it up:\n\n```%s\nmake install\n```\n\nThat is all.\n"


def save(reply, **arguments):
    return call_tool(save_code, {"blocks": step_value(reply).blocks, "overwrite": True} | arguments)


@pytest.mark.parametrize(("fence", "inner"), [("```", "sh"), ("````", ""), ("~~~", "")])
def test_a_file_that_holds_a_fence_is_saved_whole(write, fence, inner):
    file, code = write("README.md", "old"), write("a.py", "x = 0\n")
    save(f"README.md\n{fence}markdown\n{README % inner}{fence}\n\na.py\n```python\nx = 1\n```")
    assert (file.read_text(), code.read_text()) == (README % inner, "x = 1\n")


@pytest.mark.parametrize(
    ("name", "language", "text"),
    [
        ("README.md", "markdown", README % ""),
        ("README.md", "", "Run:\n```\nmake\n```\nDone.\n"),
        ("help.js", "js", "/*\n```\nhelp()\n```\n\n*/\nlet x\n"),
        ("a.js", "js", "const a = 1\n/* Example:\n```\nfoo()\n```\n*/\nmain()\n"),
    ],
)
@pytest.mark.parametrize("has_path", [False, True])
def test_a_fence_that_could_end_the_file_is_refused_by_name(write, name, language, text, has_path):
    file = write(name, "old")
    with pytest.raises(ctxflow.ToolError, match="hold a ``` fence of its own"):
        save(f"{name}\n```{language}\n{text}```", path=name if has_path else None)
    assert file.read_text() == "old"


def test_code_may_be_followed_by_a_block_of_its_output(write):
    file = write("a.py", "print(0)\n")
    save("a.py\n```python\nprint(1)\n```\nIt prints:\n```\n1\n```")
    assert file.read_text() == "print(1)\n"


@pytest.mark.parametrize(
    ("name", "old", "new", "says"),
    [
        ("a.py", "x = 1\n", "class Page(:", "does not parse"),
        ("a.json", "{}", '{"a": }', "does not parse"),
        ("a.ts", "let x\n", "let y\n// ... existing code ...", "leaves code out"),
        ("a.go", "var x\n", "var y\n// The rest of the file stays the same.", "leaves code out"),
        ("a.py", "x = 1\n", "y = 1\n# ...", "leaves code out"),
        ("a.py", "x = 1\n", "y = 1\n# 此处省略", "leaves code out"),
        ("a.py", "x = 1\n", "y = 1\n# keep the rest of your code as is", "leaves code out"),
        ("a.py", "x = 1\n", "# TODO", "only comments"),
    ],
)
def test_a_file_is_not_replaced_by_broken_or_partial_code(write, name, old, new, says):
    file = write(name, old)
    with pytest.raises(ctxflow.ToolError, match=says):
        save(f"```\n{new}\n```", path=name)
    assert file.read_text() == old


@pytest.mark.parametrize(
    ("name", "text"),
    [("tsconfig.json", "// strict\n{}\n"), ("a.py", "# ... and the other cases\nx = 1\n")],
)
def test_what_the_old_file_had_too_is_no_reason_to_refuse(write, name, text):
    file = write(name, text)
    save(f"```\n{text}\n```", path=name)
    assert file.read_text() == f"{text}\n"


@pytest.mark.parametrize(
    ("name", "language"), [("README.md", "sh"), ("a.js", "diff"), ("admin.py", "json")]
)
def test_a_file_is_not_replaced_by_a_block_of_another_kind(write, name, language):
    file = write(name, "old")
    with pytest.raises(ctxflow.ToolError, match=f"block is {language}"):
        save(f"```{language}\n{{}}\n```", path=name)
    assert file.read_text() == "old"


@pytest.mark.parametrize(
    ("name", "language", "text"),
    [
        ("a.ts", "js", "let y"),
        ("requirements.txt", "sh", "flask"),
        ("run.sh", "bash", "ls"),
        ("a.h", "c", "#include <a.h>"),
        ("README.md", "md", "# Title"),
    ],
)
def test_a_related_language_and_text_that_resembles_a_comment_pass(write, name, language, text):
    file = write(name, "old")
    save(f"```{language}\n{text}\n```", path=name)
    assert file.read_text() == f"{text}\n"
