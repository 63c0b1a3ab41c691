"""Finds the backend that serves a model's name."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from ctxflow.language.spec import ECHO
from ctxflow.models.backend import Backend
from ctxflow.models.echo import EchoBackend
from ctxflow.models.local.backend import LocalBackend
from ctxflow.models.resolver import LOCAL_PREFIX


def _remote() -> Backend:
    from ctxflow.models.remote.backend import RemoteBackend  # Only runs that need it pay for it.

    return RemoteBackend()


# A key is a whole name, or a prefix that ends in a slash. Any other name is a remote model.
_BUILT_IN: dict[str, Callable[[], Backend]] = {ECHO: EchoBackend, LOCAL_PREFIX: LocalBackend}
_replacements: list[Backend] = []


def backend_for(name: str) -> Backend:
    return _replacements[-1] if _replacements else built_in_backend(name)


@cache
def built_in_backend(name: str) -> Backend:
    """Return the backend for a name, ignoring any replacement. Each name has its own instance."""
    prefix, slash, _ = name.partition("/")
    return _BUILT_IN.get(prefix + slash, _remote)()


@contextmanager
def use_backend(backend: Backend) -> Iterator[None]:
    """Serve every model in the process with `backend`, for the duration of the block."""
    _replacements.append(backend)
    try:
        yield
    finally:
        _replacements.remove(backend)
