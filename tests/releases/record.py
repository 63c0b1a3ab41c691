"""Pins a release: runs the flows in shop/ with the ctxflow on the path, and dumps what it stored.

Usage: `python -m releases.record FOLDER`, with tests/ and the release's packages on PYTHONPATH, and
PostgreSQL's programs on PATH. It works in FOLDER_OF_FLOWS, which is part of a slot's cache key.
"""

import asyncio
import json
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import ctxflow
from ctxflow.journal.codec import wire_fields
from support.model_server import ScriptedServer, fragment, reply
from support.postgres import running_postgres
from support.surface import surface

SHOP = Path(__file__).parent / "shop"
FOLDER_OF_FLOWS = Path("/srv/shop")
WHOSE = {"user": "李", "session": "s"}


def reserving(item):
    call = fragment(0, json.dumps({"item": item}), "reserve", f"call_{item}")
    return reply({"reasoning_content": f"I should reserve {item}."}, call, finish="tool_calls")


def beginning():
    return [reply('{"items": ["tea", "茶"]}'), reply("TEA"), reply("绿茶"), reserving("tea")]


async def use_the_shop(server):
    """Fill the cache, finish one turn, and interrupt the next in its tool loop."""
    server.script = [reply("Buy tea."), reserving("tea"), reply("Held.")]
    cached = Path("cached.yaml").read_text("utf-8")
    Path("first.yaml").write_text(cached.split("  confirm:")[0], "utf-8")
    for name in ("first.yaml", "cached.yaml"):
        result = await ctxflow.load(name).arun(cache=name != "first.yaml", record=False)
        assert result.status == "done", result.error
    flow, never = ctxflow.load("order.yaml"), threading.Event()
    server.script = [*beginning(), reply("Done."), *beginning(), reply(never)]
    done = await flow.arun({"message": "我要茶"}, **WHOSE)
    run = await flow.astart({"message": "Same again."}, **WHOSE)
    while len(server.requests) < 13:
        await asyncio.sleep(0.1)
    run.cancel()
    await run.result()
    stored = list(ctxflow.UserContext(WHOSE["user"]).export(everything=True))
    last = server.requests[-1].body["messages"]
    return {"done": done.run_id, "interrupted": run.run_id, "stored": stored, "in_flight": last}


def record(name, target):
    shutil.rmtree(FOLDER_OF_FLOWS, ignore_errors=True)
    os.chdir(shutil.copytree(SHOP, FOLDER_OF_FLOWS))
    with ScriptedServer() as server:
        os.environ["HTTP_PROXY"] = server.url
        expected = asyncio.run(use_the_shop(server))
    text = json.dumps(expected, ensure_ascii=False, indent=1)
    (target / f"{name}.json").write_text(f"{text}\n", "utf-8")


def pin_sqlite(target):
    record("sqlite", target)
    for path in (FOLDER_OF_FLOWS / "home").rglob("*.db"):
        with closing(sqlite3.connect(path)) as db:
            pragmas = [
                f"PRAGMA {name} = {db.execute(f'PRAGMA {name}').fetchone()[0]};"
                for name in ("user_version", "application_id")
            ]
            (target / f"{path.stem}.sql").write_text(
                "\n".join([*pragmas, *db.iterdump(), ""]), "utf-8"
            )


def pin_postgres(target):
    with running_postgres() as server:
        os.environ["CTXFLOW_STORE"] = server.url()
        record("postgres", target)
        command = ["pg_dump", "--inserts", "--no-owner", server.url()]
        dump = subprocess.check_output(command, encoding="utf-8")
    statements = re.sub(r"^(--|\\|SET |SELECT pg_catalog.set_config|$).*\n", "", dump, flags=re.M)
    (target / "postgres.sql").write_text(statements, "utf-8")


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    folder.mkdir(exist_ok=True)
    if len(sys.argv) > 2:  # Each store has a process, since clients keep their proxy.
        socket.gethostname = lambda: "host"
        os.environ.update(CTXFLOW_HOME=str(FOLDER_OF_FLOWS / "home"), CTXFLOW_KEEP_RUNS="36500d")
        os.environ.update(CTXFLOW_EMBEDDING_MODEL="none")
        {"sqlite": pin_sqlite, "postgres": pin_postgres}[sys.argv[2]](folder)
    else:
        (folder / "surface.txt").write_text("\n".join([*surface(), ""]), "utf-8")
        (folder / "journal.txt").write_text("\n".join([*sorted(wire_fields()), ""]), "utf-8")
        for store in ("sqlite", "postgres"):
            subprocess.run([sys.executable, "-m", "releases.record", folder, store], check=True)
