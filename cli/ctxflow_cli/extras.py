"""The optional parts of an installation."""

from importlib.util import find_spec

import ctxflow


def require(extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise ctxflow.InputError(
            f"this needs the `{extra}` extra: run `pip install '.[{extra}]'` in ctxflow's checkout"
        )
