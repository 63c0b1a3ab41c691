"""The direct transport: when it is used, its connections, and the network around it."""

import asyncio
import json
import socket
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

import ctxflow
from ctxflow.models import embedding
from ctxflow.models.remote.direct.sse import EventReader
from ctxflow.models.remote.litellm.loading import import_litellm
from ctxflow.models.remote.transport import transport_for
from ctxflow.models.resolver import Model
from support.command import ctxflow as command
from support.command import wait_until
from support.model_server import ScriptedServer, raw, reply
from support.transports import set_callback

ONE_STEP = "steps: {s: {prompt: hi, retry: 0}}"
CHUNK = {"choices": [{"index": 0, "delta": {"content": "你好"}, "finish_reason": "stop"}]}
CHUNK["usage"] = {"prompt_tokens": 1, "completion_tokens": 1}


def embeddings(handler):
    texts = handler.body["input"]
    if len(texts) > 10 and "-v4" in handler.body["model"]:
        return raw(b'{"error": {"message": "batch size is larger than 10"}}', 400)(handler)
    rows = [{"index": at, "embedding": [len(text), 1.0]} for at, text in enumerate(texts)]
    body = {"object": "list", "model": "m", "data": [{"object": "embedding", **r} for r in rows]}
    body["usage"] = {"prompt_tokens": 1, "total_tokens": 1}
    return raw(json.dumps(body).encode(), headers={"Content-Type": "application/json"})(handler)


def test_a_priced_run_with_embeddings_never_imports_litellm(write, hosted):
    hosted.script = [lambda h: (embeddings if "embed" in h.path else reply("ok"))(h)]
    write("notes/a.md", "We open at nine.")
    flow = write(
        "flow.yaml",
        """
        slots: {k: {use: knowledge, with: {path: notes, query: open, embeddings: true}}}
        steps: {s: {prompt: "{{ slots.k }} {{ 'word ' * 400 }}", model: gpt-5.4-mini}}
        """,
    )
    env = {"PYTHONPROFILEIMPORTTIME": "1", "CTXFLOW_EMBEDDING_MODEL": "dashscope/text-embedding-v4"}
    done = command("run", flow, "--json", env=env)
    imported = [line.rpartition("|")[2].strip() for line in done.stderr.split("\n")]
    assert json.loads(done.stdout)["usage"]["cost_usd"] > 0
    assert {each.path for each in hosted.requests} == {"/embeddings", "/chat/completions"}
    assert ("aiohttp" in imported, "litellm" in imported) == (True, False)


@pytest.mark.parametrize("model", ["dashscope/text-embedding-v4", "openai/text-embedding-v4"])
def test_embeddings_go_in_batches_that_the_provider_takes(hosted, transport, model):
    hosted.script = [embeddings]
    vectors = embedding.embed(model, ["x" * size for size in range(1, 26)], None)
    assert [round(row[0] / row[1]) for row in vectors] == list(range(1, 26))
    assert [len(each.body["input"]) for each in hosted.requests] == [10, 10, 5]


@pytest.mark.parametrize("body", [b"<html>", b"[]", b'{"data": [{"embedding": "x"}]}'])
def test_a_server_that_gives_no_embeddings_gets_a_plain_error(hosted, body):
    hosted.script = [raw(body)]
    with pytest.raises(ctxflow.ModelError, match="check the server"):
        embedding.embed("openai/m", ["x"], None)


@pytest.mark.parametrize(
    ("model", "is_direct"),
    [
        (Model("openai/anything"), True),
        (Model("gpt-5.6"), True),
        (Model("openai/gpt-5.4", parameters={"tools": ()}), True),
        (Model("openai/gpt-5.6", parameters={"tools": ()}), False),
        (Model("openai/gpt-5.6", parameters={"tools": (), "reasoning_effort": "none"}), True),
        (Model("openai/gpt-5.6", "http://localhost/v1", {"tools": ()}), True),
        (Model("openai/gpt-5.5-pro"), False),
        (Model("openai/gpt-5.6", transport="litellm"), False),
        (Model("claude-opus-5-5"), False),
        (Model("dashscope/m", "https://dashscope-intl.aliyuncs.com/compatible-mode/v1"), True),
        (Model("dashscope/m", "https://dashscope.aliyuncs.com/apps/anthropic"), False),
    ],
)
def test_litellm_keeps_the_calls_that_need_another_protocol(model, is_direct):
    assert (type(transport_for(model)).__name__ == "DirectTransport") == is_direct


def test_a_host_programs_callbacks_hear_of_the_call(load, model, monkeypatch):
    heard = []

    async def callback(kwargs, completion_response, start_time, end_time):
        heard.append(completion_response.choices[0].message.content)

    set_callback(monkeypatch, callback)
    assert load(ONE_STEP).run().output == "ok"
    wait_until(lambda: heard == ["ok"], 20)


@pytest.mark.parametrize("setting", ["api_key", "openai_key"])
def test_a_host_programs_key_is_used(load, model, monkeypatch, setting):
    monkeypatch.setattr(import_litellm(), setting, "sk-the-hosts")
    load(ONE_STEP).run()
    assert model.requests[0].headers["authorization"] == "Bearer sk-the-hosts"


def test_a_host_programs_own_provider_is_called(load, monkeypatch):
    litellm = import_litellm()

    class Own(litellm.CustomLLM):
        async def astreaming(self, *arguments, **options):
            for text, finish in (("from ", ""), ("the host", "stop")):
                ending = {"is_finished": bool(finish), "finish_reason": finish}
                yield {"text": text, "usage": None, "index": 0, "tool_use": None, **ending}

    monkeypatch.setattr(
        litellm, "custom_provider_map", [{"provider": "own", "custom_handler": Own()}]
    )
    assert load(ONE_STEP).run(model="own/m").output == "from the host"


class KeptAlive(ThreadingHTTPServer):
    """Answers every request with one chunk, over connections that it keeps and counts."""

    daemon_threads = True

    def __init__(self):
        self.connections, self.paths = [], []

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def handle(inner):
                self.connections.append(inner.connection)
                super().handle()

            def do_POST(inner):
                inner.rfile.read(int(inner.headers["Content-Length"]))
                self.paths.append(inner.path)
                raw(f"data: {json.dumps(CHUNK)}\n\ndata: [DONE]\n\n".encode())(inner)

            def log_message(inner, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"


@pytest.fixture
def kept_alive(monkeypatch):
    with KeptAlive() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("CTXFLOW_MODEL", "openai/m")
        yield server
        server.shutdown()


@pytest.mark.parametrize("is_proxy", [False, True])
def test_one_connection_opens_while_producers_run_and_serves_later_calls(
    load, kept_alive, monkeypatch, is_proxy
):
    if is_proxy:
        monkeypatch.setenv("HTTP_PROXY", kept_alive.url.replace("//", "//me:secret@"))
        monkeypatch.setenv("OPENAI_BASE_URL", "http://models.invalid")

    @ctxflow.producer
    def waits_for_the_connection():
        wait_until(lambda: kept_alive.connections, 20)
        return "x"

    flow = load("""
        slots: {a: {use: waits_for_the_connection}}
        steps: {s: {prompt: "{{ slots.a }}"}, t: {prompt: "{{ steps.s }}"}}
    """)
    assert [flow.run().output for _ in range(2)] == ["你好"] * 2
    assert (len(kept_alive.connections), len(kept_alive.paths)) == (1, 4)


def test_a_connection_that_the_server_has_closed_is_replaced(load, kept_alive):
    flow = load(ONE_STEP)

    async def main():
        await flow.arun()
        kept_alive.connections[0].shutdown(socket.SHUT_RDWR)
        await asyncio.sleep(0.05)
        return (await flow.arun()).to_dict()

    report = asyncio.run(main())
    assert (report["output"], report["notices"], len(kept_alive.connections)) == ("你好", [], 2)


def test_a_program_ends_with_no_complaint_about_open_connections(write, kept_alive):
    write("flow.yaml", ONE_STEP)
    program = "f = ctxflow.load('flow.yaml'); print(f.run().output, asyncio.run(f.arun()).output)"
    command = [sys.executable, "-c", f"import asyncio, ctxflow; {program}"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert (done.stdout, done.stderr) == ("你好 你好\n", "")


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
@pytest.mark.parametrize("own", ["auto", "litellm"])
def test_proxy_variables_hold(write, server, variable, own):
    """This runs in a new process, since litellm keeps its clients and their proxies."""
    model = f"{{model: openai/m, api_base: 'http://models.invalid/v1', transport: {own}}}"
    near = f"{{model: openai/m, api_base: '{server.url}/v1', transport: {own}}}"
    steps = "{a: {prompt: x}, b: {prompt: '{{ steps.a }}', model: near}}"
    flow = write("flow.yaml", f"models: {{default: {model}, near: {near}}}\nsteps: {steps}")
    done = command("run", flow, env={variable: server.url, "NO_PROXY": "127.0.0.1"})
    paths = ["http://models.invalid/v1/chat/completions", "/v1/chat/completions"]
    assert (done.stdout, [each.path for each in server.requests]) == ("ok\n", paths)


@pytest.mark.parametrize("own", ["auto", "litellm"])
def test_a_private_ca_is_trusted_only_when_it_is_named(load, tmp_path, monkeypatch, own):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    def run():
        server = ScriptedServer()
        server.socket = context.wrap_socket(server.socket, server_side=True)
        base = server.url.replace("http", "https")
        with server:
            model = f"{{model: openai/m, api_base: '{base}', transport: {own}}}"
            return load(f"models: {{default: {model}}}\n{ONE_STEP}").run()

    assert "TLS failed; check http or https, and SSL_CERT_FILE" in run().error
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    assert run().output == "ok"


@pytest.mark.parametrize(
    ("variable", "value", "says"),
    [
        ("OPENAI_BASE_URL", "localhost:8080", "set OPENAI_BASE_URL to one such as"),
        ("OPENAI_API_KEY", "sk-密钥", "OPENAI_API_KEY for openai/scripted has a line break, or"),
        ("CTXFLOW_MODEL", "hosted_vllm/m", "set HOSTED_VLLM_API_BASE"),
    ],
)
def test_a_bad_variable_is_named(load, model, monkeypatch, variable, value, says):
    monkeypatch.setenv(variable, value)
    assert (says in load(ONE_STEP).run().error, model.requests) == (True, [])


def test_an_emoji_that_is_split_across_chunks_is_whole(ask):
    assert ask(reply("hi \ud83d", "\ude00"))["output"] == "hi 😀"


LINE = json.dumps(CHUNK, ensure_ascii=False)


@pytest.mark.parametrize(
    "body",
    [
        f"data: {LINE}\n\ndata: [DONE]\n\n",
        f"\ufeffdata:{LINE}\r\n\r\n",
        f": keep-alive\n\nevent: message\nid: 1\ndata: {LINE}",
        "".join(f"data: {line}\n" for line in json.dumps(CHUNK, indent=1).split("\n")) + "\n",
        f'data: {LINE}\n\ndata: {{"cut sho',
        f"\n\n{json.dumps(CHUNK, indent=1)}",
    ],
)
@pytest.mark.parametrize("size", [1, 7, 4096])
def test_events_are_read_however_they_are_framed_and_split(body, size):
    reader, data = EventReader(), body.encode()
    values = [v for at in range(0, len(data), size) for v in reader.feed(data[at : at + size])]
    assert [*values, *([] if reader.is_done else reader.finish())] == [CHUNK]


@pytest.mark.parametrize("event", ["{oops", "[1]", '{"choices": 3}', '{"choices": [{"delta": 1}]}'])
def test_an_unreadable_event_fails_the_try(ask, event):
    report = ask(raw(f"data: {event}\n\ndata: {LINE}\n\n".encode()), retry=0)
    assert "openai/gpt-4o-mini" in report["error"]
