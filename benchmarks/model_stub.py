"""A scripted model server on loopback, which replies with the last message in brackets."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self


@dataclass
class Served:
    text: str
    began: float
    ended: float | None = None
    """When the last byte had been sent."""


class ModelStub(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, seconds: float = 0.0) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.seconds = seconds
        self.served: list[Served] = []
        self.environment = {
            "OPENAI_BASE_URL": f"http://127.0.0.1:{self.server_port}",
            "OPENAI_API_KEY": "unused",
            "CTXFLOW_MODEL": "openai/scripted",
        }

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: ModelStub

    def do_POST(self) -> None:
        with suppress(ConnectionError, ValueError):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            served = Served(body["messages"][-1]["content"], time.monotonic())
            self.server.served.append(served)
            time.sleep(self.server.seconds)
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            choice = {"index": 0, "delta": {"content": f"[{served.text}]"}, "finish_reason": "stop"}
            usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
            chunks = _chunk(choices=[choice]) + _chunk(choices=[], usage=usage)
            self.wfile.write(f"{chunks}data: [DONE]\n\n".encode())
            served.ended = time.monotonic()

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _chunk(**fields: object) -> str:
    head = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return f"data: {json.dumps(head | fields)}\n\n"
