import codecs
import os
import stat
from pathlib import Path

import pytest

import ctxflow
from ctxflow.testing import call_tool
from ctxflow_plugins.tools.creating import create_file, save_code
from ctxflow_plugins.tools.editing import edit_file, replace_all
from ctxflow_plugins.tools.generating import generate_code
from ctxflow_plugins.tools.reading import list_files, read_file, search

EVERY_TOOL = [
    (read_file, {}),
    (list_files, {}),
    (search, {"query": "secret"}),
    (create_file, {"content": "x", "overwrite": True}),
    (edit_file, {"search": "secret", "replace": "x"}),
    (replace_all, {"search": "secret", "replace": "x"}),
    (save_code, {"blocks": [{"code": "x"}], "overwrite": True}),
]


@pytest.fixture(autouse=True)
def workspace(tmp_path):
    (tmp_path / "w").mkdir()


def use(tool, **arguments):
    return call_tool(tool, arguments, workspace="w").value


def fault(tool, **arguments):
    with pytest.raises(ctxflow.CtxflowError) as caught:
        use(tool, **arguments)
    return str(caught.value)


@pytest.mark.parametrize(("tool", "more"), EVERY_TOOL, ids=lambda it: getattr(it, "__name__", ""))
def test_no_path_leads_out_of_the_workspace(write, tmp_path, tool, more):
    outside = write("w2/out.txt", "secret")
    Path("w/link").symlink_to(outside)
    Path("w/folder").symlink_to(outside.parent)
    Path("w/dangling").symlink_to(tmp_path / "w2/new.txt")
    paths = ["../w2/out.txt", "a/../../w2/out.txt", str(outside), "link", "dangling", ".."]
    for path in (*paths, "folder/out.txt", "folder/new.txt", "folder/../w2/out.txt"):
        assert "outside the workspace" in fault(tool, path=path, **more)
    assert "cannot be the name of a file" in fault(tool, path="a\0b", **more)
    assert [(each.name, each.read_text()) for each in Path("w2").iterdir()] == [
        ("out.txt", "secret")
    ]


def test_walking_follows_no_link_out_and_edits_a_linked_file_once(write):
    outside, own = write("out/o.txt", "a"), write("w/own.txt", "a")
    for name, target in (("file", outside), ("folder", outside.parent), ("twin", own)):
        Path("w", name).symlink_to(target)
    assert use(list_files).files == ["own.txt", "twin"]
    assert use(replace_all, search="a", replace="aa") == "own.txt: 1 replaced"
    assert (outside.read_text(), own.read_text(), Path("w/twin").is_symlink()) == ("a", "aa", True)


def test_listing_heeds_ignore_files_and_globs(write):
    for name in ("a.py", "b.log", "src/c.ts", "src/keep.log", "src/gen/d.py", ".git/x", "env/e.py"):
        write(f"w/{name}", "")
    write("w/env/pyvenv.cfg", "")
    write("w/.gitignore", b"*.log\r\n.gitignore\r\n")
    write("w/src/.gitignore", "/gen/\n!keep.log")
    assert use(list_files).files == ["a.py", "src/c.ts", "src/keep.log"]
    assert use(list_files, glob="**/*.{py,ts}").files == ["a.py", "src/c.ts"]
    assert use(list_files, path="src", glob="*.ts").files == ["src/c.ts"]
    assert "there is no file or folder gone" in fault(list_files, path="gone")


def test_reading_gives_lines_and_refuses_what_is_not_text(write):
    write("w/a.txt", "一\r\n二\x0c\r\n三\r\n".encode("gbk"))
    write("w/b.bin", bytes(range(256)))
    os.mkfifo("w/pipe")
    assert use(read_file, path="a.txt") == "一\n二\x0c\n三\n"
    assert use(read_file, path="a.txt", start_line=3, end_line=9) == "三\n[lines 3-3 of 3]"
    assert "a.txt has 3" in fault(read_file, path="a.txt", start_line=4)
    assert "not text" in fault(read_file, path="b.bin")
    assert "not an ordinary file" in fault(read_file, path="pipe")
    assert "is a folder" in fault(read_file, path=".")


def test_search_finds_plain_text_or_a_pattern_and_gives_up_in_time(write, monkeypatch):
    write("w/a.py", "x = f(1)\nX = 2\n" + "a" * 50 + "b")
    write("w/中.txt", "价格 f(2)\n".encode("utf-16"))
    assert use(search, query="f(") == "a.py:1: x = f(1)\n中.txt:1: 价格 f(2)"
    assert len(use(search, query="^x =", regex=True, ignore_case=True).matches) == 2
    assert "no regular expression" in fault(search, query="f(", regex=True)
    monkeypatch.setattr("ctxflow_plugins.tools.reading._SEARCH_SECONDS", 0.2)
    assert "was stopped" in use(search, query="(a|aa)+$", regex=True)


def test_creating_makes_folders_and_does_not_overwrite_unasked():
    assert use(create_file, path="a/b/中.py", content="一").changed == ["a/b/中.py"]
    assert "exists" in fault(create_file, path="a/b/中.py", content="二")
    assert Path("w/a/b/中.py").read_bytes() == "一".encode()
    assert "a file is where a folder" in fault(create_file, path="a/b/中.py/c", content="")
    assert "inside .git" in fault(create_file, path=".git/hooks/pre-commit", content="")


def test_an_edit_must_match_once_and_says_how_it_did_not(write):
    file = write("w/a.py", "x = 1\nif y:\n    x = 1\naaa\n")

    def refusal(text):
        return fault(edit_file, path="a.py", search=text, replace="z")

    assert "matches 2 times in a.py (lines 1, 3)" in refusal("x = 1")
    assert "matches 2 times" in refusal("aa")
    assert "was not found in a.py; read the file again" in refusal("x = .")
    assert "differs only in white space" in refusal("if y:\n\tx")
    assert "is empty" in refusal("")
    use(edit_file, path="a.py", search="    x = 1", replace=r"    x = '\1 \g<0>'")
    assert file.read_text() == "x = 1\nif y:\n    x = '\\1 \\g<0>'\naaa\n"


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "codec"),
    [
        *((b"", codec) for codec in ("utf-8", "gbk", "utf-16-le")),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (codecs.BOM_UTF32_LE, "utf-32-le"),
    ],
)
def test_writes_keep_encoding_line_ends_and_mode(write, mark, codec, end):
    def saved(text):
        return mark + text.replace("\n", end).encode(codec)

    file = write("w/a.sh", saved("# 这是价格表\nprice = 1\nlast"))
    file.chmod(0o751)
    use(edit_file, path="a.sh", search="表\nprice = 1", replace="表\n数量 = 2\nprice = 3")
    use(replace_all, search="last", replace="the\nend")
    assert file.read_bytes() == saved("# 这是价格表\n数量 = 2\nprice = 3\nthe\nend")
    use(create_file, path="a.sh", content="新的\n", overwrite=True)
    assert (file.read_bytes(), stat.S_IMODE(file.stat().st_mode)) == (saved("新的\n"), 0o751)
    assert [each.name for each in Path("w").iterdir()] == ["a.sh"]


def test_mixed_line_ends_stay_as_they_are(write):
    file = write("w/a", b"1\r\n2\n3\n4\r\n5\r\n")
    use(edit_file, path="a", search="2\n3", replace="b\nc\nd")
    assert file.read_bytes() == b"1\r\nb\nc\nd\n4\r\n5\r\n"


def test_replacing_changes_every_file_or_none(write, monkeypatch):
    first, second = (
        write("w/a.py", "old old"),
        write("w/b.py", "# Größe für Müller\nold".encode("cp1252")),
    )
    assert "cp1252, which has no" in fault(replace_all, search="old", replace="新")
    syncs = iter([os.fsync, None])

    def full_disk(file):
        if not next(syncs):
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_disk)
        assert "cannot write b.py: No space" in fault(replace_all, search="old", replace="newer")
    second.chmod(0o444)
    assert "b.py is read-only" in fault(replace_all, search="old", replace="newer")
    assert (first.read_text(), len(list(Path("w").iterdir()))) == ("old old", 2)
    assert use(replace_all, search="old", replace="newer", glob="a.*").replacements == 2
    assert "not found in any file" in fault(replace_all, search="absent", replace="x")


def test_steps_that_edit_one_file_together_lose_no_edit(write, load):
    file = write("a", " ".join(f"<{n}>" for n in range(16)))
    edit = "tool: edit_file, with: {path: a, search: '<{{ item }}>', replace: x}"
    load(f"steps: {{s: {{for_each: range(16) | list, {edit}}}}}").run(allow="write")
    assert file.read_text() == " ".join("x" * 16)


def test_saving_takes_the_blocks_that_name_a_file(write):
    blocks = [
        {"path": "a.py", "code": "1"},
        {"path": None, "code": "ls"},
        {"path": "b", "code": ""},
    ]
    write("w/b", "mine")
    assert "b exists" in fault(save_code, blocks=blocks)
    assert not Path("w/a.py").exists()
    called = call_tool(save_code, {"blocks": blocks, "overwrite": True}, workspace="w")
    assert called.value == "created a.py\nreplaced b"
    assert called.warnings == ["1 of 3 blocks of code name no file, and are not saved"]
    assert "names a file" in fault(save_code, blocks=blocks[1:2])
    assert "gives ./a.py twice" in fault(save_code, blocks=[blocks[0], {"path": "./a.py"}])


def test_generated_code_comes_without_its_fence():
    called = call_tool(
        generate_code,
        {"language": "Go", "description": "Say hi."},
        reply=lambda prompt: f"Here:\n```go\n// {' '.join(prompt.split())}\n```\nDone.",
    )
    assert called.value == "// Language: Go Say hi.\n"


def test_saving_to_one_path_takes_the_block_in_its_language_and_never_half_of_one():
    blocks = [
        {"language": "bash", "code": "pip install a-long-name"},
        {"language": "py", "code": "x"},
    ]
    use(save_code, blocks=blocks, path="a.py")
    cut = [{"language": "py", "code": "y", "closed": False}]
    assert "ends inside" in fault(save_code, blocks=cut, path="a.py", overwrite=True)
    assert Path("w/a.py").read_text() == "x\n"


@pytest.mark.parametrize("old", ["a=1", "a=1 # 状态"])
def test_a_declared_encoding_is_kept(write, old):
    file = write("w/a.py", f"# -*- coding: gbk -*-\n{old}\n".encode("gbk"))
    use(edit_file, path="a.py", search=old, replace='a="中文"')
    assert file.read_bytes().decode("gbk").endswith('a="中文"\n')


def test_a_file_that_is_saved_during_an_edit_is_not_replaced(write, monkeypatch):
    file = write("w/a.py", "a=1\n")
    monkeypatch.setattr(os, "fsync", lambda _: file.write_text("theirs\n"))
    assert "changed meanwhile" in fault(edit_file, path="a.py", search="1", replace="2")
    assert (file.read_text(), list(file.parent.iterdir())) == ("theirs\n", [file])


def test_code_that_was_cut_off_is_an_error():
    with pytest.raises(ctxflow.ToolError, match="cut off"):
        call_tool(generate_code, {"language": "c", "description": "d"}, reply=lambda _: "```c\nint")


def test_a_glob_may_have_several_groups_of_choices(write):
    for name in ("src/a.py", "lib/b.ts", "lib/c.go"):
        write(f"w/{name}", "x")
    found = use(search, query="x", glob="{src,lib}/*.{py,ts}")
    assert sorted(each["path"] for each in found.matches) == ["lib/b.ts", "src/a.py"]
