import gzip

import pytest

import ctxflow
from ctxflow.testing import call_producer
from ctxflow_plugins.http import http
from support.model_server import ScriptedServer, free_port, raw, reply


def get(url, **arguments):
    return call_producer(http, {"url": url, **arguments}).value


def test_it_sends_headers_and_parameters_and_parses_json(server):
    server.script = [raw('{"名": 1}'.encode(), headers={"Content-Type": "application/json"})]
    value = get(f"{server.url}/p?a=1", params={"q": "x&y=二", "no": None}, headers={"X-Key": "k"})
    assert (value, value.data, value.status) == ('{"名": 1}', {"名": 1}, 200)
    assert server.requests[0].path == "/p?a=1&q=x%26y%3D%E4%BA%8C"
    assert server.requests[0].headers["x-key"] == "k"


@pytest.mark.parametrize("content_type", ["text/html; charset=GB2312", "text/html"])
def test_a_gbk_page_is_read(server, content_type):
    server.script = [raw("你好，朱镕基".encode("gbk"), headers={"Content-Type": content_type})]
    assert get(server.url) == "你好，朱镕基"


def test_headers_follow_a_redirect_only_on_the_same_server(server):
    with ScriptedServer() as other:
        server.script = [raw(status=302, headers={"Location": to}) for to in ("/next", other.url)]
        other.script = [raw(b"there")]
        assert get(server.url, headers={"X-Key": "k"}) == "there"
    assert ["x-key" in each.headers for each in server.requests + other.requests] == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("response", "arguments", "says"),
    [
        (raw(status=404), {}, "gave 404 Not Found"),
        (raw(b"token expired", 401), {}, "token expired.; check `headers`"),
        (raw(b'{"a": 1', headers={"Content-Type": "application/json"}), {}, "broken JSON"),
        (raw(b"%PDF-1.4", headers={"Content-Type": "application/pdf"}), {}, "not text"),
        (raw(status=302, headers={"Location": "/"}), {}, "redirects over 5 times"),
        (raw(b"x" * 101), {"max_bytes": 100}, "over 100 bytes"),
        (
            raw(gzip.compress(b"x" * 10**7), headers={"Content-Encoding": "gzip"}),
            {},
            "raise `max_bytes`",
        ),
        (raw(), {"headers": {"A": "1\r\nB: 2"}}, "on one line"),
        (raw(), {"url": "file:///notes.txt"}, "must begin with http"),
    ],
)
def test_an_error_names_its_cause(server, response, arguments, says):
    server.script = [response]
    with pytest.raises(ctxflow.ProducerError, match=says):
        call_producer(http, {"url": server.url} | arguments)


def test_the_time_limit_covers_the_body(server):
    server.script = [reply("begun", server.closing)]
    with pytest.raises(ctxflow.ProducerError, match=r"timed out after 0.2s"):
        get(server.url, timeout="200ms")


def test_a_refused_connection_does_not_show_the_query():
    with pytest.raises(ctxflow.ProducerError, match=r"GET http://127.0.0.1:\d+/ failed"):
        get(f"http://127.0.0.1:{free_port()}/?token=t")
