"""Checks that an optional dependency group (an extra) is installed."""

from importlib.util import find_spec

import ctxflow


def require(extra: str, *modules: str) -> None:
    """Check that `modules` can be imported, or else tell the user to install `extra`."""
    if not all(map(find_spec, modules)):
        raise ctxflow.InputError(
            f"this needs the `{extra}` extra: run `pip install '.[{extra}]'` in ctxflow's checkout"
        )
