"""Takes a template's content from Langfuse. Its calls block."""

import logging
import os
import time
from collections.abc import Iterable, Iterator
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

from ctxflow.diagnostics import Findings
from ctxflow.library.definition import Definition, Remote
from ctxflow.library.shelf import Shelf

_SECONDS = 3
_REST_SECONDS = 30
_VARIABLES = ("LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY")
# Each prompt's last failure and its time, so that not every run waits for a server that is down.
_failures: dict[tuple[Any, Remote], tuple[float, str]] = {}


class _Unusable(Exception):
    pass


def fetch_into(shelf: Shelf, ids: Iterable[str]) -> Iterator[str]:
    """Gives a warning for each template that keeps the content of its file."""
    wanted, tried = list(ids), set()
    while local := next((d for d in shelf.needed(wanted) if d.remote and d.id not in tried), None):
        tried.add(local.id)
        try:
            shelf[local.id] = fetched = _fetched(local)
            findings = Findings()
            shelf.check(local.id, fetched.content.at, findings)
            if errors := [each for each in findings.sorted() if each.severity == "error"]:
                raise _Unusable(f"version {fetched.version} has a fault: {errors[0].message}")
        except _Unusable as error:
            shelf[local.id] = local
            yield f"template `{local.id}` is from its file, not from Langfuse: {error}"


def _fetched(local: Definition) -> Definition:
    assert local.remote is not None
    if not find_spec("langfuse"):
        raise _Unusable("run `pip install '.[langfuse]'` in a checkout of ctxflow")
    if not all(map(os.environ.get, _VARIABLES)):
        raise _Unusable(f"set {' and '.join(_VARIABLES)}")
    address = os.environ.get("LANGFUSE_BASE_URL") or os.environ.get("LANGFUSE_HOST")
    prompt = _prompt(_client(*map(os.environ.get, _VARIABLES), address), local.remote)
    if not isinstance(prompt.prompt, str):
        raise _Unusable("it is a chat prompt there; make it a text prompt")
    return local.with_content(prompt.prompt, f"langfuse:{local.remote.name}", str(prompt.version))


def _prompt(client: Any, remote: Remote) -> Any:
    since, problem = _failures.get((client, remote), (-float("inf"), ""))
    if time.monotonic() - since < _REST_SECONDS:
        raise _Unusable(problem)
    try:
        return client.get_prompt(
            remote.name,
            label=remote.label,
            cache_ttl_seconds=remote.cache_seconds,
            max_retries=0,
            fetch_timeout_seconds=_SECONDS,
        )
    except Exception as error:
        problem = _explain(error, remote)
    _failures[client, remote] = time.monotonic(), problem
    raise _Unusable(problem)


def _explain(error: Exception, remote: Remote) -> str:
    """Not in the SDK's words, which hold the response's headers."""
    status = getattr(error, "status_code", None)
    if status == 404:
        return f"it has no prompt `{remote.name}` labelled `{remote.label or 'production'}`"
    if status in (401, 403):
        return f"it refused the keys; check {' and '.join(_VARIABLES)}"
    return f"the request failed ({status or type(error).__name__}); check LANGFUSE_BASE_URL"


@lru_cache(maxsize=4)
def _client(public_key: str, secret_key: str, address: str | None) -> Any:
    from langfuse import Langfuse

    logging.getLogger("langfuse").setLevel(logging.CRITICAL)
    return Langfuse(
        public_key=public_key, secret_key=secret_key, base_url=address, tracing_enabled=False
    )
