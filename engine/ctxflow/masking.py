"""Keeps secrets out of everything that a run sends, shows or stores."""

import json
import os
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, quote_plus

from ctxflow.values import map_leaves

MASK = "***"
_CREDENTIAL_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)(_ID)?$")
_URL_PASSWORD = re.compile(r"(://[^\s/:@]*:)[^\s/]+(?=@)")


class Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = tuple(secrets)
        forms = {form for secret in self._secrets for form in _spellings(secret) if form.strip()}
        self._forms = sorted(forms, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, self._forms))) if forms else None

    def text(self, text: str) -> str:
        return self._pattern.sub(MASK, text) if self._pattern else text

    def value(self, value: Any) -> Any:
        return map_leaves(value, self._leaf) if self._pattern else value

    def _leaf(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        return MASK if type(value) in (int, float) and str(value) in self._forms else value

    def error(self, message: str) -> str:
        """Libraries quote credentials in their errors, so this masks undeclared ones too."""
        ambient = (v for k, v in os.environ.items() if len(v) >= 8 and _CREDENTIAL_NAME.search(k))
        return _URL_PASSWORD.sub(rf"\1{MASK}", Masker((*self._secrets, *ambient)).text(message))

    def split_stream(self, text: str) -> tuple[str, str]:
        """The part of streamed text that is safe to show, and the tail that may begin a secret."""
        text = self.text(text)
        longest = len(self._forms[0]) if self._forms else 0
        for start in range(max(0, len(text) - longest), len(text)):
            if any(form.startswith(text[start:]) for form in self._forms):
                return text[:start], text[start:]
        return text, ""


def _spellings(secret: str) -> set[str]:
    """The secret as it is, and as URLs, JSON and Python's messages would escape it."""
    raw = secret.encode("utf-8", "surrogateescape")
    return {
        secret,
        secret.strip(),
        quote(raw),
        quote(raw, safe=""),
        quote_plus(raw),
        json.dumps(secret)[1:-1],
        repr(secret)[1:-1],
        repr(raw)[2:-1],
    }
