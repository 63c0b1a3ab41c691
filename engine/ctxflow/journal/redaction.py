"""Keeps credentials out of records, and out of the digests in them."""

import hashlib
import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from ctxflow.data.masking import Masker, without_passwords
from ctxflow.data.values import map_leaves, pack


class Redactor:
    def __init__(self, secrets: tuple[str, ...]) -> None:
        self._masker = Masker(secrets)

    def dump(self, value: Any) -> tuple[str, bool]:
        """Return the value as packed JSON, and whether something in it was masked."""
        text = json.dumps(pack(value))
        if self._leaf(text) == text:
            return text, False
        masked = json.dumps(pack(map_leaves(value, self._leaf)))
        return masked, masked != text

    def digest(self, *values: Any, original_paths: Mapping[str, str] | None = None) -> str:
        """Hash the values after masking, so that their recorded copies have the same digest.

        `original_paths` maps the path of a restored file to the one that earlier digests covered.
        """
        text = self.dump(list(values))[0]
        for path, original in original_paths.items() if original_paths else ():
            text = text.replace(json.dumps(path)[1:-1], json.dumps(original)[1:-1])
        return hashlib.sha256(text.encode()).hexdigest()[:24]

    def _leaf(self, value: Any) -> Any:
        return without_passwords(self._masker.text(value)) if isinstance(value, str) else value


redactor_for = lru_cache(maxsize=16)(Redactor)
