"""Reads the user, session and client that a request names, wherever it names them."""

from collections.abc import Mapping
from typing import NamedTuple

from fastapi import Request

from ctxflow_cli.service.errors import ApiError


class Scope(NamedTuple):
    user: str | None
    session: str | None
    client: str | None


def scope_of(request: Request, in_body: Mapping[str, str | None]) -> Scope:
    """Combine the body, the query and the `X-Ctxflow-` headers.

    They must not disagree, except that the body overrules a header, which is often a default.
    """
    found = []
    for name in Scope._fields:
        in_headers = map(_decoded, request.headers.getlist(f"x-ctxflow-{name}"))
        own = in_headers if (value := in_body.get(name)) is None else [value]
        given = {*own, *request.query_params.getlist(name)}
        if len(given) > 1:
            raise ApiError(400, f"the request names more than one `{name}`; give only one", name)
        found.append(given.pop() if given else None)
    return Scope(*found)


def _decoded(header: str) -> str:
    """Read a header's bytes as UTF-8, where Starlette has read them as Latin-1."""
    return header.encode("latin-1").decode(errors="surrogateescape")
