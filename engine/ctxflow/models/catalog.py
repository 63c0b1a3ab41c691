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
    return load_table().get(_key_of(model) or "", {})


def resolve_alias(model: str) -> str:
    """Return the model that a name such as gpt-mini-latest stands for, or else the name itself."""
    return _key_of(model) or model


def _key_of(model: str) -> str | None:
    table = load_table()
    provider, bare = provider_of(model).removesuffix("_chat"), model.partition("/")[2] or model
    for name in (model, f"{provider}/{bare}", bare):
        key: str = table.get(name, {}).get("alias_of", name)
        entry = table.get(key)
        if entry and (name in (model, f"{provider}/{bare}") or _is_of(entry, provider)):
            return key
    return None


def _is_of(entry: Entry, provider: str) -> bool:
    return provider in entry.get("litellm_provider", "")


def load_table() -> Mapping[str, Entry]:
    """Return the table. If litellm is loaded, that is its own copy, with any registered models."""
    if table := getattr(sys.modules.get("litellm"), "model_cost", None):
        return table  # type: ignore[no-any-return]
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
