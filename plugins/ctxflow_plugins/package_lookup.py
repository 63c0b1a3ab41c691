"""The `package_lookup` producer."""

import re

import ctxflow
from ctxflow_plugins.sql import sql

_IDENTIFIER = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)?")


@ctxflow.producer
def package_lookup(
    database: str,
    id: int | str | None,
    table: str = "service_tree",
    column: str = "code",
    id_column: str = "id",
) -> str:
    """The package that a node of a service tree belongs to. Empty for id 0 or an unknown id."""
    # Identifiers cannot be bound as parameters, so only those that need no quoting are allowed.
    for argument, name in (("table", table), ("column", column), ("id_column", id_column)):
        if not _IDENTIFIER.fullmatch(name):
            raise ctxflow.ProducerError(f"`{argument}` must be a plain name; else use `sql`")
    if id in (None, 0, "0", ""):
        return ""
    query = f"SELECT DISTINCT {column} FROM {table} WHERE {id_column} = :id"
    rows = sql(database, query, {"id": id}).rows
    found = [str(value) for row in rows for value in row.values() if value is not None]
    if len(found) > 1:
        raise ctxflow.ProducerError(f"id {id} has {len(found)} packages in {table}; keep one")
    return found[0] if found else ""
