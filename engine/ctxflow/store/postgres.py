"""The store on PostgreSQL, in a schema named `ctxflow`. Its errors are translated here, once."""

import hashlib
import logging
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool, PoolTimeout

from ctxflow.errors import StoreError
from ctxflow.store import dialect, schema

if TYPE_CHECKING:
    from ctxflow.store.database import Connection, Values

_CONNECTIONS = 12
_LOCK_SECONDS = 30
_CONNECT_SECONDS = 5
_OWN_SCHEMA = "SET LOCAL search_path = ctxflow"

logging.getLogger("psycopg.pool").setLevel(logging.ERROR)  # Its callers report what it would.


class Server:
    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:  # Its message would quote the password.
            raise StoreError("CTXFLOW_STORE is no valid URL; percent-encode its password") from None
        self._name = f"postgresql://{given.get('host', '')}/{given.get('dbname', '')}"
        self._options: dict[str, Any] = {
            "connect_timeout": _CONNECT_SECONDS,
            "tcp_user_timeout": _LOCK_SECONDS * 1000,
            "application_name": "ctxflow",
            **given,
            "client_encoding": "UTF8",
            "autocommit": True,
            # With values bound here, the server need not guess the type of `:name IS NULL`.
            "cursor_factory": psycopg.ClientCursor,
            "row_factory": lambda _cursor: dialect.received,
        }
        self._pool = ConnectionPool(
            kwargs=self._options,
            min_size=1,
            max_size=_CONNECTIONS,
            timeout=10,
            open=False,
            reconnect_timeout=3,  # Its pauses double until then, and would outlast an outage.
        )
        self.close = weakref.finalize(self, self._pool.close, 0.5)
        self._databases: dict[schema.Format, _Tables] = {}
        self._guard = threading.Lock()
        self._locks: set[str] = set()
        self._locker: psycopg.Connection[Any] | None = None

    def __str__(self) -> str:
        return self._name

    def database(self, format: schema.Format) -> "_Tables":
        return self._databases.setdefault(format, _Tables(self, format))

    @contextmanager
    def transaction(self, beginning: str) -> Iterator[psycopg.Connection[Any]]:
        """Connections that a restart of the server has broken are passed over."""
        with self.translating():
            for tries_left in range(_CONNECTIONS, -1, -1):
                with self._pool.connection() as connection:
                    try:
                        connection.execute(beginning)
                    except psycopg.OperationalError:
                        if connection.broken and tries_left:
                            continue
                        raise
                    yield connection
                    return

    def migrate(self, format: schema.Format) -> None:
        """Not through the pool, which would say of a wrong address only that it had waited."""
        with self.translating(), psycopg.connect(**self._options) as db, db.transaction():
            db.execute(f"{_locking('formats')}; {_locking(format.name)}")
            if db.execute("SHOW server_encoding").fetchall() != [("UTF8",)]:
                raise StoreError(f"{self} is not in UTF8; create a database that is")
            if db.execute("SELECT to_regnamespace('ctxflow')").fetchall() == [(None,)]:
                db.execute("CREATE SCHEMA ctxflow")
            db.execute(_OWN_SCHEMA)
            db.execute(
                "CREATE TABLE IF NOT EXISTS formats (name TEXT PRIMARY KEY, version INTEGER)"
            )
            db.execute("INSERT INTO formats VALUES (%s, 0) ON CONFLICT DO NOTHING", [format.name])
            for script in format.migrations[self.version(db, format) :]:
                db.execute(dialect.definition(script))
                db.execute(
                    "UPDATE formats SET version = version + 1 WHERE name = %s", [format.name]
                )
        self._pool.open()

    def version(self, db: psycopg.Connection[Any], format: schema.Format) -> int:
        rows = db.execute("SELECT version FROM formats WHERE name = %s", [format.name]).fetchall()
        format.check(rows[0][0], str(self))
        return int(rows[0][0])

    def try_lock(self, key: str) -> bool:
        """Among all that use this server. It is dropped if its holder dies."""
        with self._guard, self.translating():
            if self._locker is None or self._locker.closed:
                self._locker = psycopg.connect(**self._options)
            asking = f"SELECT pg_try_advisory_lock({_number(key)})"
            is_taken = key not in self._locks and self._locker.execute(asking).fetchall()[0][0]
            self._locks |= {key} if is_taken else set()
            return bool(is_taken)

    def unlock(self, key: str) -> None:
        with self._guard, suppress(psycopg.Error):
            self._locks.discard(key)
            assert self._locker is not None
            self._locker.execute(f"SELECT pg_advisory_unlock({_number(key)})")

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            reason = "it is down or too busy" if isinstance(error, PoolTimeout) else str(error)
            raise StoreError(
                f"cannot use the store {self} ({reason.strip().splitlines()[0]}); "
                "check the server, and CTXFLOW_STORE"
            ) from None


class _Tables:
    """Those of one format."""

    exists = True

    def __init__(self, server: Server, format: schema.Format) -> None:
        self._server = server
        self._format = format
        self._is_ready = False
        self._writer = threading.Lock()  # So that waiting writers hold no connections.
        durable = "" if format.is_durable else "SET LOCAL synchronous_commit = off; "
        self._writing = (
            f"BEGIN ISOLATION LEVEL READ COMMITTED; {_OWN_SCHEMA}; {durable}"
            # A replica that freezes while it writes must not stop the others for ever.
            f"SET LOCAL idle_in_transaction_session_timeout = '{_LOCK_SECONDS - 5}s'; "
            f"{_locking(format.name)}"
        )

    def __str__(self) -> str:
        return str(self._server)

    @contextmanager
    def reading(self) -> Iterator["Connection"]:
        self._make_ready()
        beginning = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_OWN_SCHEMA}"
        with self._server.transaction(beginning) as db:
            yield _Translating(db)

    @contextmanager
    def writing(self) -> Iterator["Connection"]:
        self._make_ready()
        with self._writer, self._server.transaction(self._writing) as db:
            self._server.version(db, self._format)  # A later ctxflow may have migrated it.
            yield _Translating(db)

    def scrub(self, *, thoroughly: bool) -> None:
        """The server's own vacuuming and backups decide when the bytes go."""

    def _make_ready(self) -> None:
        if not self._is_ready:
            self._server.migrate(self._format)
            self._is_ready = True


class _Translating:
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection

    def execute(self, query: str, values: "Values" = (), /) -> Any:
        return self._connection.execute(dialect.statement(query), dialect.sent(values))

    def executemany(self, query: str, values: "Iterable[Values]", /) -> None:
        self._connection.cursor().executemany(dialect.statement(query), map(dialect.sent, values))


def _locking(name: str) -> str:
    waiting = f"SET LOCAL lock_timeout = '{_LOCK_SECONDS}s'"
    return f"{waiting}; SELECT pg_advisory_xact_lock({_number(name)})"


def _number(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"ctxflow {name}".encode()).digest()[:7])
