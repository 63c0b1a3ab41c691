"""Which rows a batch has, and which of them its output holds. It is kept on disk, not in memory."""

import hashlib
import json
import os
import secrets
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Self

from filelock import FileLock, Timeout

import ctxflow
from ctxflow_cli import streams
from ctxflow_cli.batches.formats import Format, NotResults, Record
from ctxflow_cli.batches.rows import Row

_TABLES = """
PRAGMA journal_mode = OFF;
PRAGMA cache_size = -512;
CREATE TABLE rows (number INTEGER PRIMARY KEY, key TEXT UNIQUE, given, inputs, problem);
CREATE TABLE repeats (digest TEXT PRIMARY KEY, count INTEGER) WITHOUT ROWID;
CREATE TABLE results (key TEXT PRIMARY KEY, status TEXT, made_with TEXT, line BLOB);
"""
_PAGE = 100


@dataclass(frozen=True, slots=True)
class Job:
    number: int
    key: str
    """It stands for the row's contents, so a row is known again after others have moved it."""
    run_id: str
    given: dict[str, Any]
    inputs: dict[str, Any]
    problem: str | None


class Ledger:
    """Results are appended to the output as they come, and put in order when it is closed."""

    def __init__(self, path: Path, made_with: str) -> None:
        """`made_with` names the models and the flow."""
        self._path = path
        self._made_with = made_with
        self._db = sqlite3.connect("", check_same_thread=False)  # A file that deletes itself.
        self._db.executescript(_TABLES)
        self._open = ExitStack()

    def add(self, row: Row, inputs: dict[str, Any]) -> None:
        digest = hashlib.sha256(
            json.dumps([row.values, inputs], sort_keys=True).encode()
        ).hexdigest()[:20]
        query = (
            "INSERT INTO repeats VALUES (?, 1) ON CONFLICT (digest) DO UPDATE SET count = count + 1"
        )
        self._db.execute(query, [digest])
        (count,) = self._db.execute(
            "SELECT count FROM repeats WHERE digest = ?", [digest]
        ).fetchone()
        values = [row.number, f"k{digest}-{count}", json.dumps(row.values), json.dumps(inputs)]
        self._db.execute("INSERT INTO rows VALUES (?, ?, ?, ?, ?)", [*values, row.problem])

    def opened(self, format: Format) -> Self:
        """Take the output for this process, and read what it has."""
        path, self._format = self._path, format
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._open.enter_context(FileLock(self._beside("lock"), timeout=0))
        except Timeout:
            raise ctxflow.InputError(f"another batch is writing {path}; wait for it") from None
        self._open.callback(self._beside("lock").unlink, missing_ok=True)
        try:
            for found, line in format.read(path) if path.exists() else ():
                self._keep(found, line)
        except NotResults:
            self._open.close()
            raise ctxflow.InputError(
                f"{path} exists, and is not as this batch writes it; "
                "name another output, or delete it"
            ) from None
        self._salt = self._read_salt()
        self._set_aside_strays()
        self._warn_of_others()
        self._rewrite()
        self._file: BinaryIO = self._open.enter_context(path.open("ab", buffering=0))
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._open:
            self._file.close()
            self._rewrite()
            if self.count("done") == self.count():
                self._beside("state").unlink(missing_ok=True)

    def count(self, status: str | None = None) -> int:
        query = """SELECT count(*) FROM rows LEFT JOIN results USING (key)
            WHERE :status IS NULL OR status = :status"""
        return int(self._db.execute(query, {"status": status}).fetchone()[0])

    def missing(self) -> Iterator[Job]:
        query = """SELECT number, key, given, inputs, problem
            FROM rows LEFT JOIN results USING (key)
            WHERE status IS NOT 'done' AND number > ? ORDER BY number LIMIT ?"""
        number = 0
        while page := self._db.execute(query, [number, _PAGE]).fetchall():
            for number, key, given, inputs, problem in page:
                run_id = hashlib.sha256(f"{self._salt} {key}".encode()).hexdigest()[:32]
                yield Job(number, key, run_id, json.loads(given), json.loads(inputs), problem)

    @property
    def name(self) -> str:
        """The same for as long as the batch is unfinished."""
        return self._salt

    def write(self, record: Record) -> None:
        record = {**record, "made_with": self._made_with}
        line = self._format.line(record)
        self._keep(record, line)
        while line:
            line = line[self._file.write(line) :]

    def _keep(self, record: Record, line: bytes) -> None:
        query = "REPLACE INTO results VALUES (?, ?, ?, ?)"
        self._db.execute(query, [record["key"], record["status"], record["made_with"], line])

    def _beside(self, kind: str) -> Path:
        return self._path.with_name(f".{self._path.name}.{kind}")

    def _read_salt(self) -> str:
        """With it a row finds its earlier run again. Deleting the output starts all afresh."""
        state = self._beside("state")
        if not (self._path.exists() and state.exists() and state.stat().st_size):
            state.write_text(secrets.token_hex(16))
        return state.read_text()

    def _set_aside_strays(self) -> None:
        """The results of rows that have been edited or removed were paid for."""
        where = "FROM results WHERE status = 'done' AND key NOT IN (SELECT key FROM rows)"
        (count,) = self._db.execute(f"SELECT count(*) {where}").fetchone()
        if count:
            aside = self._path.with_stem(f"{self._path.stem}.old")
            lines = (line for (line,) in self._db.execute(f"SELECT line {where}"))
            with aside.open("ab") as file:
                self._write_all(file, lines)
            streams.say(
                f"note: {count:,} of the results match no row any more; they are now in {aside}"
            )

    def _warn_of_others(self) -> None:
        query = """SELECT count(*) FROM rows JOIN results USING (key)
            WHERE status = 'done' AND made_with != ?"""
        if count := self._db.execute(query, [self._made_with]).fetchone()[0]:
            streams.say(
                f"note: {count:,} of the results are from another model or an earlier version of "
                f"the flow, and are kept; delete {self._path.name} to do them again"
            )

    def _rewrite(self) -> None:
        query = "SELECT number, line FROM rows JOIN results USING (key) ORDER BY number"
        draft, renumbered = self._beside("draft"), self._format.renumbered
        try:
            with draft.open("wb") as file:
                if self._path.exists():
                    shutil.copymode(self._path, draft)
                self._write_all(file, (renumbered(line, n) for n, line in self._db.execute(query)))
            draft.replace(self._path)
        finally:
            draft.unlink(missing_ok=True)

    def _write_all(self, file: BinaryIO, lines: Iterable[bytes]) -> None:
        file.write(b"" if file.tell() else self._format.heading)
        file.writelines(lines)
        file.flush()
        os.fsync(file.fileno())
