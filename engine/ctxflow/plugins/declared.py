"""The base class of producers, tools and hooks: a function that a decorator has marked."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from copy import copy
from functools import cached_property
from typing import Any, ClassVar, Self

from ctxflow.data.values import NotDataError, freeze
from ctxflow.errors import ProducerError
from ctxflow.plugins.code_digest import digest_code, digest_function, pinned_digest
from ctxflow.plugins.signature import Signature, read_signature

_in_plugin_import: ContextVar[bool] = ContextVar("ctxflow_plugin_import", default=False)

program_plugins: dict[tuple[str, str], "Plugin"] = {}
"""The plugins that the running program declared, by kind and key. All its flows may use them."""


class Plugin:
    kind: ClassVar[str]

    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        if not callable(function) or not hasattr(function, "__name__"):
            raise TypeError(f'put @ctxflow.{self.kind} on a function; to rename it, use name="..."')
        self.function = function
        self.name: str = name or function.__name__

    @property
    def key(self) -> str:
        """The identifier that is unique among the plugins of one kind."""
        return self.name

    @cached_property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.function)

    @cached_property
    def signature(self) -> Signature:
        # This is read lazily, because annotations may name things defined further down the file.
        return read_signature(self.function)

    @cached_property
    def code_digest(self) -> str:
        """The hash of the plugin's file and its local imports, which is part of its cache keys."""
        return digest_code(self.function)

    @cached_property
    def function_digest(self) -> str:
        """The hash of the function alone, which decides whether a recorded value is reused."""
        return pinned_digest(self.function) or digest_function(self.function)

    @property
    def filename(self) -> str:
        code = getattr(inspect.unwrap(self.function), "__code__", None)
        return code.co_filename if code else ""

    def value_of(self, returned: object) -> Any:
        """Convert what the function returned to a frozen value."""
        with suppress(NotDataError):
            return freeze(returned)
        from ctxflow.plugins.coercion import as_data

        try:
            return freeze(as_data(returned))
        except NotDataError as error:
            raise ProducerError(
                f"`{self.name}` must return JSON data or ctxflow.Text, but {error}"
            ) from None

    def declare(self) -> None:
        """Mark the function as this plugin, and register it unless a plugin is being imported."""
        setattr(self.function, f"__ctxflow_{self.kind}__", copy(self))
        if not _in_plugin_import.get():
            program_plugins[self.kind, self.key] = self

    @classmethod
    def declared_on(cls, candidate: Any) -> Self | None:
        """Return the plugin of this kind that an object is marked as, if any."""
        found = inspect.getattr_static(candidate, f"__ctxflow_{cls.kind}__", None)
        if not isinstance(found, cls):
            return None
        # A decorator above ours copies the mark to its wrapper, which is what must be called.
        own = copy(found)
        own.function = candidate
        return own


@contextmanager
def importing_plugin() -> Iterator[None]:
    """Keep the plugins that are declared in this block out of `program_plugins`.

    Otherwise every other flow could use them.
    """
    token = _in_plugin_import.set(True)
    try:
        yield
    finally:
        _in_plugin_import.reset(token)
