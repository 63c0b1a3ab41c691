"""Inputs that are remembered for a session."""

import json
import math
import shutil
import time
import uuid
from pathlib import Path

from ctxflow.data.home import home, private_folder
from ctxflow.store.connection import Connection, insert, matching
from ctxflow.store.types import Audience, Reader, Remembered, key_of


def put(db: Connection, user: str, kept: Remembered, content: bytes | None) -> None:
    key = _key(user, kept)
    db.execute(f"DELETE FROM inputs WHERE {matching(key)}", key)
    row = {"expires": kept.expires, "digest": kept.digest, "value": json.dumps(kept.value)}
    insert(db, "inputs", {**key, **row, "content": content})


def readable(db: Connection, reader: Reader) -> dict[str, Remembered]:
    """The latest of each that the reader's agent was given."""
    return {
        kept.name: kept
        for kept in every(db, reader)
        if reader.session is not None and reader.sees(kept.audience)
    }


def every(db: Connection, reader: Reader) -> list[Remembered]:
    session = "" if reader.session is None else "AND session = $session"
    rows = db.execute(
        "SELECT name, value, session, agent, client, digest, expires FROM inputs"
        f' WHERE "user" = $user {session} ORDER BY rowid',
        vars(reader),
    )
    return [
        Remembered(name, json.loads(value), session, Audience(agent, client, False), *rest)
        for name, value, session, agent, client, *rest in rows
    ]


def content(db: Connection, user: str, kept: Remembered) -> bytes:
    key = _key(user, kept)
    return bytes(db.execute(f"SELECT content FROM inputs WHERE {matching(key)}", key).fetchone()[0])


def working_copy(user: str, kept: Remembered, data: bytes) -> Path:
    """Producers take paths, so a remembered file is written out, always to the same place."""
    assert kept.digest is not None
    folder = private_folder("store", "files", key_of(user), key_of(user, kept.session), kept.digest)
    folder.touch()
    path = folder / Path(kept.value).name
    if not path.is_file() or path.read_bytes() != data:
        partial = folder / uuid.uuid4().hex
        partial.touch(mode=0o600)
        partial.write_bytes(data)
        partial.replace(path)
    return path


def drop_working_copies(user: str, session: str | None) -> None:
    folder = home() / "store" / "files" / key_of(user)
    folder = folder if session is None else folder / key_of(user, session)
    if folder.exists():
        shutil.rmtree(folder)


def drop_unused_copies(db: Connection, user: str, older_than: float = -math.inf) -> None:
    used = {(key_of(user, kept.session), kept.digest) for kept in every(db, Reader(user))}
    for folder in (home() / "store" / "files" / key_of(user)).glob("*/*"):
        if (
            folder.parent.name,
            folder.name,
        ) not in used and time.time() - folder.stat().st_mtime > older_than:
            shutil.rmtree(folder)


def _key(user: str, kept: Remembered) -> dict[str, str]:
    audience = {"agent": kept.audience.agent, "client": kept.audience.client}
    return {"user": user, "session": kept.session, **audience, "name": kept.name}
