"""Stored turns, and a scripted model that runs in real time."""

import asyncio
import inspect
import os
import time
from pathlib import Path

import ctxflow
from ctxflow.data.messages import Reply
from ctxflow.runtime.effects import Effects


class ScriptedReplies(Effects):
    """Each keyword names a model `test/NAME`, and gives its reply to the last message, sync or
    async. Any other model says `re: ` and the message. `ahead` moves the clock."""

    def __init__(self, flow, **replies):
        flow._effects = self
        self.replies = replies
        self.calls = []
        self.ahead = 0

    def now(self):
        return time.time() + self.ahead

    async def prepare(self, model, reporter):
        await asyncio.sleep(0)

    async def generate(self, model, messages, on_text):
        name = model.name.removeprefix("test/")
        self.calls.append((name, [message.to_dict() for message in messages]))
        text = self.replies.get(name, "re: {}".format)(messages[-1].content)
        text = await text if inspect.isawaitable(text) else text
        return text if isinstance(text, Reply) else Reply(model.name, text, "stop", 3, 2)

    def prompts(self, name):
        return [messages[-1]["content"] for model, messages in self.calls if model == name]


def turn(id, content, at="2026-03-02T09:00:00+00:00", session="s", role="user", **more):
    return {"id": str(id), "session": session, "role": role, "content": content, "at": at, **more}


def store(*contents, user=None, session="s"):
    """As messages of the user and the assistant in turn."""
    roles = ("user", "assistant")
    ctxflow.UserContext(user).import_(
        [turn(n, text, session=session, role=roles[n % 2]) for n, text in enumerate(contents)]
    )


def said(user=None, session=None):
    return [each["content"] for each in ctxflow.UserContext(user, session).export()]


def sent(result, step="answer"):
    assert result.status == "done", result.error
    return [(each["role"], each["content"]) for each in result.to_dict()["steps"][step]["messages"]]


def files_with(text):
    """In PostgreSQL, tables stand for files."""
    home, tables = Path(os.environ["CTXFLOW_HOME"]), []
    if url := os.environ.get("CTXFLOW_STORE"):
        import psycopg

        with psycopg.connect(url, options="-c bytea_output=escape") as db:
            names = db.execute(
                "SELECT tablename FROM pg_tables WHERE schemaname = 'ctxflow'"
            ).fetchall()
            query = "SELECT 1 FROM ctxflow.{} t WHERE strpos(t::text, %s) > 0"
            tables = [
                name for (name,) in names if db.execute(query.format(name), [text]).fetchone()
            ]
    return tables + [
        f.name for f in home.rglob("*") if f.is_file() and text.encode() in f.read_bytes()
    ]
