"""The store that this process uses: SQLite files in its home, or the PostgreSQL at one URL."""

import os
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from ctxflow.data.home import home
from ctxflow.errors import StoreError
from ctxflow.store import schema
from ctxflow.store.connection import Database
from ctxflow.store.sqlite import SqliteFile

if TYPE_CHECKING:
    from ctxflow.store.postgres import Server


def database() -> Database:
    return _opened(schema.CONTEXT)


def run_records() -> Database:
    """Apart from the conversations, so that writing a record never holds up a turn."""
    return _opened(schema.RUNS)


def shared_server() -> "Server | None":
    url = os.environ.get("CTXFLOW_STORE", "").strip()
    return _server(url, os.getpid()) if url else None


def _opened(format: schema.Format) -> Database:
    server = shared_server()
    return server.database(format) if server else _at(home(), format, os.getpid())


@lru_cache(maxsize=8)
def _at(folder: Path, format: schema.Format, _process: int) -> Database:
    return SqliteFile(folder / "store" / f"{format.name}.db", format)


@lru_cache(maxsize=2)
def _server(url: str, _process: int) -> "Server":
    scheme, _, rest = url.partition("://")
    if scheme not in ("postgres", "postgresql", "postgresql+psycopg"):
        raise StoreError(
            "CTXFLOW_STORE must be a URL such as postgresql://user@host/name, or unset"
        )
    try:
        from ctxflow.store.postgres import Server
    except ImportError:
        raise StoreError(
            "CTXFLOW_STORE needs the `postgres` extra: run `pip install '.[postgres]'` in a "
            "checkout of ctxflow"
        ) from None
    return Server(f"postgresql://{rest}")
