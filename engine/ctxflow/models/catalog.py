"""litellm's table of models: their prices, windows and supported parameters.

The table is read from litellm's files, since importing litellm takes seconds.
"""

import json
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ctxflow.models.resolver import provider_of

Entry = Mapping[str, Any]

_reading = threading.Lock()


def entry_for(model: str) -> Entry:
    """Return the table's entry for exactly this name, which is empty if it has none."""
    table = load_table()
    return table.get(_key_of(model.replace("/responses/", "/"), table) or "", {})


def resolve_alias(model: str) -> str:
    """Return the model that a name such as gpt-mini-latest stands for, or else the name itself."""
    return _key_of(model, read_table()) or model  # litellm's own copy no longer marks its aliases.


def _key_of(model: str, table: Mapping[str, Entry]) -> str | None:
    provider, bare = provider_of(model).removesuffix("_chat"), model.partition("/")[2] or model
    in_full = (model, f"{provider}/{bare}")
    for name in (*in_full, bare):
        key: str = table.get(name, {}).get("alias_of", name)
        if key in table and (name in in_full or provider in table[key].get("litellm_provider", "")):
            return key
    return None


def load_table() -> Mapping[str, Entry]:
    """Return the table. If litellm is loaded, that is its own copy, with any registered models."""
    return getattr(sys.modules.get("litellm"), "model_cost", None) or read_table()


def read_table() -> Mapping[str, Entry]:
    """Return the table as litellm ships it. The first call takes tens of milliseconds."""
    with _reading:
        return _read_table()


@cache
def _read_table() -> Mapping[str, Entry]:
    with suppress(OSError, ValueError):
        file = litellm_folder() / "model_prices_and_context_window_backup.json"
        return dict(json.loads(file.read_bytes()))
    return {}


@cache
def litellm_folder() -> Path:
    found = find_spec("litellm")
    assert found and found.origin
    return Path(found.origin).parent
