"""Times each question of a long chat, up to the arrival of its request at the model's server.

The server is scripted: it summarises in one second and answers at once. The chat is run twice,
compressing ahead and on demand. Exits with 1 if a target is missed.

Usage: .venv/bin/python benchmarks/long_chat.py LOCOMO_JSON
"""

import argparse
import json
import multiprocessing
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median

import locomo_data
from measuring import checked, load, own_home, percentile, spread

import ctxflow

FLOW = """
inputs: {message: {type: string}}
conversation: {input: message}
models: {default: openai/answerer, small: openai/summariser}
slots:
  history: {use: compress, with: {max_tokens: 1500, model: small}}
steps:
  answer: {system: Be brief., history: slots.history, prompt: "{{ inputs.message }}"}
"""
SUMMARY = "Two friends have been catching up on family, work and their plans for the year. " * 12
TARGET_SECONDS = 0.025
LEAST_COMPACTIONS = 10
# Two stretches of a chat never time exactly alike.
NOISE_SECONDS = 0.002


class Scripted(BaseHTTPRequestHandler):
    """Begins each answer with the time its request arrived, and the count of summaries so far."""

    summaries = 0

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text = f"{time.time()} {Scripted.summaries} {request['messages'][-1]['content']}"
        if request["model"] == "summariser":
            time.sleep(1)
            Scripted.summaries += 1
            text = SUMMARY
        choice = {"index": 0, "delta": {"content": text}, "finish_reason": "stop"}
        chunk = json.dumps({"id": "1", "created": 1, "model": "m", "choices": [choice]})
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {chunk}\n\ndata: [DONE]\n\n".encode())

    def log_message(self, *_: object) -> None:
        pass


def serve(ports: "multiprocessing.Queue[int]") -> None:
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        ports.put(server.server_port)
        server.serve_forever()


def chat(flow: ctxflow.Flow, messages: list[str], pause: float, *, ahead: bool) -> bool:
    """Run the chat, print its figures, and return whether they meet the targets."""
    name, delays, summaries = "ahead" if ahead else "on demand", [], []
    flow.prepare(user=name, session="s")  # As `ctxflow chat` does when it starts.
    for message in messages:
        asked = time.time()
        result = flow.run({"message": message}, user=name, session="s", prepare=ahead)
        arrived, count, *_ = checked(result).output.split()
        delays.append(float(arrived) - asked)
        summaries.append(int(count))
        time.sleep(pause)
    compactions, early, late = summaries[-1] - summaries[0], delays[10:30], delays[-20:]
    print(f"{name}: {spread(delays)}; {compactions} compactions")
    print(f"  turns 11 to 30: {spread(early)}\n  the last 20: {spread(late)}", flush=True)
    return (
        percentile(delays, 95) < TARGET_SECONDS
        and compactions >= LEAST_COMPACTIONS
        and median(late) <= median(early) + NOISE_SECONDS
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--turns", type=int, default=200)
    parser.add_argument("--pause", type=float, default=2.0)
    options = parser.parse_args()
    messages = [turn["content"] for turn in locomo_data.read(options.data)[0].turns]
    ports: multiprocessing.Queue[int] = multiprocessing.Queue()
    multiprocessing.Process(target=serve, args=[ports], daemon=True).start()
    os.environ |= {"OPENAI_API_BASE": f"http://127.0.0.1:{ports.get()}", "OPENAI_API_KEY": "none"}
    with own_home() as home:
        flow = load(home, FLOW)
        met = chat(flow, messages[: options.turns], options.pause, ahead=True)
        chat(flow, messages[: options.turns], options.pause, ahead=False)
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
