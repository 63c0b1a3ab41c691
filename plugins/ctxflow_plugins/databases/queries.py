"""Runs read-only queries, on SQLite directly and on other databases through SQLAlchemy."""

import datetime
import math
import re
import sqlite3
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from decimal import Decimal
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import ctxflow
from ctxflow_plugins.databases.parameters import prepare

Table = tuple[list[str], list[Sequence[Any]]]

QUERY_SECONDS = 300

_SQLITE_URL = re.compile(r"sqlite(?:\+\w+)?:///([^?]*)")
_READ_QUERY = re.compile(r"(?:\s|\(|--[^\n]*\n|/\*.*?\*/)*+(select|with|values)\b", re.I | re.S)
_READ_ONLY = {
    "postgresql": "SET TRANSACTION READ ONLY",
    "mysql": "START TRANSACTION READ ONLY",
    "mariadb": "START TRANSACTION READ ONLY",
    "oracle": "SET TRANSACTION READ ONLY",
}
_READ_ONLY_MESSAGE = "the query must only read: write one SELECT"


def fetch(database: str, query: str, params: Mapping[str, Any], limit: int) -> Table:
    """Run a query, and return its column names and at most `limit` rows of JSON data."""
    if not database:
        raise ctxflow.ProducerError("`database` is empty; give a SQLite file or a SQLAlchemy URL")
    if not _READ_QUERY.match(query):
        raise ctxflow.ProducerError(_READ_ONLY_MESSAGE)
    sqlite_url = _SQLITE_URL.match(database)
    is_server = "://" in database and not sqlite_url
    query, bound = prepare(query, params, for_sqlalchemy=is_server)
    if is_server:
        columns, rows = _from_server(ctxflow.source_url(database), query, bound, limit)
    else:
        file = unquote(sqlite_url[1]) if sqlite_url else database
        columns, rows = _from_sqlite(file, query, bound, limit)
    return columns, [[_as_data(value) for value in row] for row in rows]


def _from_sqlite(file: str, query: str, params: dict[str, Any], limit: int) -> Table:
    """Query with `sqlite3`, since importing SQLAlchemy alone would outlast a short `wait`."""
    path = ctxflow.source_path(file)
    if not path.is_file():
        raise ctxflow.ProducerError(f"there is no database {path}; paths are relative to the flow")
    deadline = time.monotonic() + QUERY_SECONDS
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
            connection.text_factory = _sqlite_text
            connection.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
            cursor = connection.execute(query, params)
            return [column[0] for column in cursor.description or ()], cursor.fetchmany(limit)
    except (sqlite3.Error, OverflowError) as error:
        if re.search("readonly database|one statement at a time", str(error)):
            raise ctxflow.ProducerError(_READ_ONLY_MESSAGE) from None
        raise ctxflow.ProducerError(
            f"the query on {path} failed: {_with_advice(str(error))}"
        ) from None


def _sqlite_text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return ctxflow.decode_text(data, name="a value in the database")


def _with_advice(problem: str) -> str:
    if re.search("binding", problem, re.IGNORECASE):
        return f"{problem.rstrip('.')}; write parameters as :name, and give each under `params`"
    return f"{problem}; check the database and the query"


@lru_cache(maxsize=16)
def _engine(url: str) -> Any:
    import sqlalchemy

    url = re.sub("^postgres://", "postgresql://", url)  # Hosting services use this scheme.
    return sqlalchemy.create_engine(url, pool_pre_ping=True, hide_parameters=True)


def _from_server(url: str, query: str, params: dict[str, Any], limit: int) -> Table:
    import sqlalchemy

    query = query.strip().rstrip(";")
    if ";" in query:  # A second statement could end the read-only transaction.
        raise ctxflow.ProducerError(
            f"{_READ_ONLY_MESSAGE}, and pass any text with a `;` under `params`"
        )
    try:
        engine = _engine(url)
    except ImportError as error:
        raise ctxflow.ProducerError(
            f"the driver for this database is missing; install `{error.name}`, or name another "
            "in the URL, as in postgresql+psycopg://"
        ) from None
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise ctxflow.ProducerError(
            "`database` is not a URL that SQLAlchemy knows; write dialect://user@host/name"
        ) from None
    try:
        with engine.connect() as connection:  # The transaction is rolled back on exit.
            if statement := _READ_ONLY.get(engine.dialect.name):
                connection.exec_driver_sql(statement)
            options = {"stream_results": True}
            with connection.execute(
                sqlalchemy.text(query), params, execution_options=options
            ) as result:
                return list(result.keys()), list(result.fetchmany(limit))
    except sqlalchemy.exc.SQLAlchemyError as error:
        problem = str(getattr(error, "orig", None) or error).split("\n")[0].split(" (Background")[0]
        raise ctxflow.ProducerError(
            f"the query on {engine.url!r} failed: {_with_advice(problem)}"
        ) from None


def _as_data(value: Any) -> Any:
    if isinstance(value, bytes | memoryview):
        try:
            return bytes(value).decode()
        except UnicodeDecodeError:
            return f"0x{bytes(value).hex()}"
    if isinstance(value, Decimal) and value.is_finite():
        # A decimal becomes a number only if that loses no digit.
        if value == value.to_integral_value():
            return int(value)
        return float(value) if Decimal(repr(float(value))) == value else str(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, list):
        return [_as_data(item) for item in value]
    is_data = isinstance(value, str | int | dict | None)
    return value if is_data or (isinstance(value, float) and math.isfinite(value)) else str(value)
