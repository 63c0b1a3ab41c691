"""Fetches the content of library templates from Langfuse. All calls here block."""

import math
import os
import time
from collections.abc import Iterable, Iterator
from functools import lru_cache
from importlib.util import find_spec
from typing import Any
from urllib.parse import quote

from ctxflow.concurrency.threads import engine_threads
from ctxflow.errors.diagnostics import Findings
from ctxflow.library.catalog import TemplateCatalog
from ctxflow.library.definition import Definition, LangfuseSource

_TIMEOUT_SECONDS = 3
_RETRY_SECONDS = 30
_KEY_VARIABLES = ("LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY")
_DEFAULT_URL = "https://cloud.langfuse.com"


class _FetchError(Exception):
    pass


def fetch_into(catalog: TemplateCatalog, ids: Iterable[str]) -> Iterator[str]:
    """Replace the content of these templates, and of their includes, with that in Langfuse.

    Yields a warning for each template that falls back to the content of its file.
    """
    wanted, tried = list(ids), set()
    while local := next(
        (d for d in catalog.needed(wanted) if d.remote and d.id not in tried), None
    ):
        tried.add(local.id)
        try:
            catalog[local.id] = fetched = _fetch_definition(local)
            findings = Findings()
            catalog.check(local.id, fetched.content.at, findings)
            if errors := [each for each in findings.sorted() if each.severity == "error"]:
                raise _FetchError(f"version {fetched.version} has an error: {errors[0].message}")
        except _FetchError as error:
            catalog[local.id] = local
            yield f"template `{local.id}` is from its file, not from Langfuse: {error}"


def _fetch_definition(local: Definition) -> Definition:
    assert local.remote is not None
    if not find_spec("langfuse"):
        raise _FetchError("run `pip install '.[langfuse]'` in a checkout of ctxflow")
    if not all(map(os.environ.get, _KEY_VARIABLES)):
        raise _FetchError(f"set {' and '.join(_KEY_VARIABLES)}")
    address = os.environ.get("LANGFUSE_BASE_URL") or os.environ.get("LANGFUSE_HOST") or _DEFAULT_URL
    prompt = _cached_prompt(*map(os.environ.get, _KEY_VARIABLES), address, local.remote).get()
    if not isinstance(prompt.prompt, str):
        raise _FetchError("it is a chat prompt there; make it a text prompt")
    return local.with_content(prompt.prompt, f"langfuse:{local.remote.name}", str(prompt.version))


class _CachedPrompt:
    """One prompt, which is refreshed in the background once it is older than `cache_seconds`."""

    def __init__(self, api: Any, remote: LangfuseSource) -> None:
        self._api = api
        self._remote = remote
        self._prompt: Any = None
        self._problem = ""
        self._refresh_at = -math.inf

    def get(self) -> Any:
        if time.monotonic() >= self._refresh_at:
            if self._prompt and self._remote.cache_seconds:
                # Postpone the next refresh, so that other callers do not start one as well.
                self._refresh_at = time.monotonic() + _RETRY_SECONDS
                engine_threads.submit(self._fetch)
            else:
                self._fetch()
        if (prompt := self._prompt) is None:
            raise _FetchError(self._problem)
        return prompt

    def _fetch(self) -> None:
        remote, options = self._remote, {"timeout_in_seconds": _TIMEOUT_SECONDS, "max_retries": 0}
        try:
            self._prompt = self._api.prompts.get(
                quote(remote.name, safe=""), label=remote.label, request_options=options
            )
            self._refresh_at = time.monotonic() + remote.cache_seconds
        except Exception as error:
            self._problem = _explain(error, remote)
            # Pause before retrying, so that other runs do not each wait for a server that is down.
            self._refresh_at = time.monotonic() + _RETRY_SECONDS
            if not remote.cache_seconds or getattr(error, "status_code", None) == 404:
                self._prompt = None


@lru_cache(maxsize=1024)
def _cached_prompt(
    public_key: str, secret_key: str, address: str, remote: LangfuseSource
) -> _CachedPrompt:
    return _CachedPrompt(_api(public_key, secret_key, address), remote)


def _explain(error: Exception, remote: LangfuseSource) -> str:
    """Describe a failed request. The SDK's own message would expose the response's headers."""
    status = getattr(error, "status_code", None)
    if status == 404:
        return f"it has no prompt `{remote.name}` labelled `{remote.label or 'production'}`"
    if status in (401, 403):
        return f"it refused the keys; check {' and '.join(_KEY_VARIABLES)}"
    return f"the request failed ({status or type(error).__name__}); check LANGFUSE_BASE_URL"


@lru_cache(maxsize=4)
def _api(public_key: str, secret_key: str, address: str) -> Any:
    """Make a bare API client. The SDK's `Langfuse` shares its settings with the host program's."""
    from langfuse.api import LangfuseAPI

    return LangfuseAPI(base_url=address, username=public_key, password=secret_key)
