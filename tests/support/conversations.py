"""Puts turns in the store, and reads back what is stored and sent."""

import os
from pathlib import Path

import ctxflow


def turn(id, content, at="2026-03-02T09:00:00+00:00", session="s", role="user", **more):
    return {"id": str(id), "session": session, "role": role, "content": content, "at": at, **more}


def store(*contents, user=None, session="s"):
    """Store the texts as alternating messages of the user and the assistant."""
    roles = ("user", "assistant")
    ctxflow.UserContext(user).import_(
        [turn(n, text, session=session, role=roles[n % 2]) for n, text in enumerate(contents)]
    )


def said(user=None, session=None):
    """Return the text of each stored message."""
    return [each["content"] for each in ctxflow.UserContext(user, session).export()]


def sent(result, step="answer"):
    """Return the role and content of each message that a step sent to its model."""
    assert result.status == "done", result.error
    return [(each["role"], each["content"]) for each in result.to_dict()["steps"][step]["messages"]]


def files_with(text):
    """List the files under CTXFLOW_HOME, and any PostgreSQL tables, that contain the text."""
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
