"""The `sql` producer."""

from typing import Annotated, Any

import ctxflow
from ctxflow_plugins.databases.queries import fetch
from ctxflow_plugins.tables.writing import csv_table, unique_names

_NO_TEMPLATES = ctxflow.Verbatim(
    'write :name in the query, and `params: {name: "{{ ... }}"}` beside it'
)


@ctxflow.producer
def sql(
    database: str,
    query: Annotated[str, _NO_TEMPLATES],
    params: dict[str, Any] | None = None,
    max_rows: int = 10_000,
) -> ctxflow.Text:
    """A read-only query on a SQLite file or a SQLAlchemy URL, as CSV. Fields: columns, rows."""
    if max_rows < 1:
        raise ctxflow.ProducerError("`max_rows` must be at least 1")
    names, rows = fetch(database, query, params or {}, max_rows + 1)
    if len(rows) > max_rows:
        ctxflow.warn(f"rows after the first {max_rows:,} were left out; raise `max_rows`")
        del rows[max_rows:]
    return csv_table(names if rows else None, unique_names(names), rows)
