import pytest

import ctxflow
from ctxflow.testing import call_producer
from ctxflow_plugins.file import file
from ctxflow_plugins.knowledge import knowledge


def test_a_folder_is_read_in_order_under_titles(write):
    write("d/b.md", "# 第二\r\n\r\n中文内容\r\n".encode("gbk"))
    write("d/a.md", "---\ntitle: First\nstatus: Completed\n---\n{{ text }}\n")
    write("d/sub/plain.txt", "---\nnot front matter\n---\n")
    write("d/.hidden.md", "x")
    write("d/logo.png", b"\x89PNG\x00\x00\x00\x00")
    called = call_producer(knowledge, {"path": "d"})
    assert (
        called.value
        == "## First\n{{ text }}\n\n## 第二\n中文内容\n\n## plain\n---\nnot front matter\n---"
    )
    assert ["logo.png" in warning for warning in called.warnings] == [True]


@pytest.mark.parametrize(
    "text",
    [
        b"---\nstatus: draft\n---\nx",
        b"\xef\xbb\xbf---\r\nStatus: 'draft'\r\n---\r\nx",
        b"\n---\ntitle: not: yaml\nstatus: draft\n---",
        "---\nstatus：草稿\n---\nx".encode(),
        b"---\nstatus: false\n---\nx",
    ],
)
def test_a_document_that_is_not_completed_is_left_out(write, text):
    write("d/a.md", text)
    value = call_producer(knowledge, {"path": "d"}).value
    assert (value, len(value.left_out)) == ("", 1)


def test_documents_may_be_rows():
    rows = [
        {"title": "A", "content": "a", "status": "completed"},
        {"title": "B", "content": "b", "status": "failed"},
        {"title": 3, "content": "c"},
    ]
    for documents in (rows, ctxflow.Text("csv", rows=rows)):
        assert call_producer(knowledge, {"documents": documents}).value == "## A\na\n\n## 3\nc"
    with pytest.raises(ctxflow.ProducerError, match=r"row 1 .* needs `title` and `content`"):
        call_producer(knowledge, {"documents": [{"name": "A"}]})


def test_a_missing_folder_is_an_error():
    with pytest.raises(ctxflow.ProducerError, match="there is no folder"):
        call_producer(knowledge, {"path": "gone"})


def test_file_gives_one_files_text_within_a_limit(write):
    write("a.txt", "你好\r\n".encode("utf-16"))
    value = call_producer(file, {"path": "a.txt"}).value
    assert (value, value.name) == ("你好\n", "a.txt")
    with pytest.raises(ctxflow.CtxflowError, match="over the limit of 3 bytes"):
        call_producer(file, {"path": "a.txt", "max_bytes": 3})
