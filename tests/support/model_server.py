"""A scripted HTTP server on loopback. It speaks OpenAI's streaming chat protocol."""

import json
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    path: str
    headers: dict
    body: dict | None
    at: float


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def raw(body=b"", status=200, headers=None):
    def respond(handler):
        handler.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            handler.send_header(name, str(value))
        handler.end_headers()
        handler.wfile.write(body)

    return respond


def sse(*events):
    """Script a response of server-sent events. Each is JSON data, or its `data:` line's text."""
    lines = (each if isinstance(each, str) else json.dumps(each) for each in events)
    body = "".join(f"data: {line}\n\n" for line in lines).encode()
    return raw(body, headers={"Content-Type": "text/event-stream"})


def error(status, message="scripted fault", headers=None, code=None):
    body = json.dumps({"error": {"message": message, "type": code, "code": code}}).encode()
    return raw(body, status, {"Content-Type": "application/json", **(headers or {})})


def reply(*pieces, finish="stop", usage=(11, 5), fault=False):
    """Script a streamed reply. `finish=None` ends the stream early.

    Each piece is text, a whole delta, or a `threading.Event` to wait for.
    """

    def respond(handler):
        def send(choices, **more):
            chunk = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
            data = json.dumps({**chunk, "choices": choices, **more})
            handler.wfile.write(f"data: {data}\n\n".encode())

        handler.send_response(200)
        handler.send_header("Content-Type", "text/event-stream")
        handler.end_headers()
        for piece in pieces:
            if isinstance(piece, str):
                send([{"index": 0, "delta": {"content": piece}}])
            elif isinstance(piece, dict):
                send([{"index": 0, "delta": piece}])
            else:
                piece.wait(60)
        if fault:
            handler.wfile.write(b'data: {"error": {"message": "scripted fault"}}\n\n')
        if finish:
            send([{"index": 0, "delta": {}, "finish_reason": finish}])
            counts = {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
            send([], usage={**counts, "total_tokens": sum(usage)})
            handler.wfile.write(b"data: [DONE]\n\n")

    return respond


def fragment(index, arguments="", name=None, id=None):
    function = {"arguments": arguments, **({"name": name} if name else {})}
    call = {"index": index, "type": "function", "function": function, **({"id": id} if id else {})}
    return {"tool_calls": [call]}


def calling(*calls, saying=()):
    """Script a reply of tool calls, each a name and arguments. Arguments arrive in two pieces."""
    pieces = list(saying)
    for index, (name, arguments) in enumerate(calls):
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        pieces += [fragment(index, text[:3], name, f"id{index}"), fragment(index, text[3:])]
    return reply(*pieces, finish="tool_calls")


class ScriptedServer(ThreadingHTTPServer):
    """Answers with each response in `script` in turn, repeating the last."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = [reply("ok")]
        self.requests = []
        self.closing = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def results(self):
        """Return the tool results in the last request."""
        messages = self.requests[-1].body["messages"]
        return [each["content"] for each in messages if each["role"] == "tool"]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        is_binary = "protobuf" in headers.get("content-type", "")
        request = Request(
            self.path,
            headers,
            body if is_binary else json.loads(body or "null"),
            time.monotonic(),
        )
        self.body = request.body
        self.server.requests.append(request)
        script = self.server.script
        with suppress(ConnectionError):
            (script.pop(0) if len(script) > 1 else script[0])(self)

    do_GET = do_POST

    def log_message(self, *_):
        pass
