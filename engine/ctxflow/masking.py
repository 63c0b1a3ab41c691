"""Keeps secrets out of everything that a run sends, shows or stores."""

import json
import os
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any
from urllib.parse import quote, quote_plus

from ctxflow.values import map_leaves

MASK = "***"
_CREDENTIAL_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)(_ID)?$")
# Wider, since it costs little to withhold a variable, and more to mask an innocent value.
_WITHHELD_NAME = re.compile(
    r"(^|_)(API_?KEYS?|KEYS?|TOKENS?|SECRETS?|PASSW(OR)?D|CREDENTIALS?|PAT)(_|\d*$)", re.IGNORECASE
)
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
        return _URL_PASSWORD.sub(rf"\1{MASK}", self.widened().text(message))

    def widened(self, variables: Collection[str] = ()) -> "Masker":
        """One that also masks the credentials in the environment, and these variables."""
        ambient = (
            value
            for name, value in os.environ.items()
            if len(value) >= 8 and (name in variables or _CREDENTIAL_NAME.search(name))
        )
        return Masker((*self._secrets, *ambient))

    def split_stream(self, text: str) -> tuple[str, str]:
        """The part of streamed text that is safe to show, and the tail that may begin a secret."""
        text = self.text(text)
        longest = len(self._forms[0]) if self._forms else 0
        for start in range(max(0, len(text) - longest), len(text)):
            if any(form.startswith(text[start:]) for form in self._forms):
                return text[:start], text[start:]
        return text, ""


def without_credentials(environment: Mapping[str, str], also: Collection[str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environment.items()
        if not (name in also or _CREDENTIAL_NAME.search(name) or _WITHHELD_NAME.search(name))
    }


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
