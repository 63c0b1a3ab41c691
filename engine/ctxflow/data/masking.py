"""Keeps secrets out of everything that a run sends, shows or stores."""

import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus

from ctxflow.data.values import map_leaves, texts_in
from ctxflow.errors import CtxflowError

MASK = "***"
_CREDENTIAL_NAME = re.compile(r"(?<!GIT_CONFIG_)(KEY|TOKEN|SECRET|PASSW(OR)?D|_PAT)(_ID|_?\d+)?$")
# This pattern is broader than the one above: withholding a harmless variable from a subprocess
# costs little, whereas masking a harmless value corrupts text.
_WITHHELD_NAME = re.compile(
    r"(^|_)(API_?KEYS?|KEYS?|TOKENS?|SECRETS?|PASSW(OR)?D|CREDENTIALS?|PAT)(_|\d*$)", re.IGNORECASE
)
# These are withheld together: the values may be credentials, and Git fails if only some are set.
_GIT_SETTING = re.compile(r"GIT_CONFIG_(COUNT|KEY_\d+|VALUE_\d+)$")
_PARTIAL_SECRET_LENGTH = 16
_URL_PASSWORD = re.compile(r"(://[^\s/:@]*:)[^\s/]+(?=@)")


class Masker:
    """Replaces secrets, in any of their escaped forms, with `***`."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = tuple(secrets)
        forms = {
            form for secret in self._secrets for form in _encoded_forms(secret) if form.strip()
        }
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
        """Mask an error message, including undeclared credentials, which libraries may quote."""
        return without_passwords(Masker((*self._secrets, *credentials().values())).text(message))

    def describe(self, error: BaseException | None) -> str:
        """Return an exception's masked message, with its type unless it is one of ctxflow's."""
        is_own = isinstance(error, CtxflowError)
        return self.error(str(error) if is_own else f"{type(error).__name__}: {error}")

    def split_stream(self, text: str) -> tuple[str, str]:
        """Split streamed text into a part that is safe to show and a tail that may be a secret."""
        if not self._forms:
            return text, ""
        text, longest = self.text(text), len(self._forms[0])
        for start in range(max(0, len(text) - longest), len(text)):
            if any(form.startswith(text[start:]) for form in self._forms):
                return text[:start], text[start:]
        return text, ""


class MaskedStream:
    """Passes streamed text on with secrets masked, even a secret that is split across chunks."""

    def __init__(self, masker: Masker, show: Callable[[str], None]) -> None:
        self.has_begun = False
        self._masker = masker
        self._show = show
        self._held = ""

    def feed(self, text: str) -> None:
        self.has_begun = True
        safe, self._held = self._masker.split_stream(self._held + text)
        self._show(safe)

    def flush(self) -> None:
        self._show(self._held)


class ToolResultMasker:
    """Replaces the secrets in tool results with marks such as `[secret API_KEY]`.

    Unlike `***`, a mark that names its variable cannot be mistaken for a file's own text.
    """

    def __init__(self, secrets: Mapping[str, str]) -> None:
        marked = ((f"[secret {name}]", value) for name, value in secrets.items())
        forms = {
            form: mark for mark, value in marked for form in _encoded_forms(value) if form.strip()
        }
        self._marks = {form: forms[form] for form in sorted(forms, key=len, reverse=True)}
        self._pattern = re.compile("|".join(map(re.escape, self._marks))) if forms else None

    def text(self, text: str) -> str:
        if self._pattern is None:
            return text
        text = self._pattern.sub(lambda found: self._marks[found[0]], text)
        for form, mark in self._marks.items():
            # A tool may have cut its text in the middle of a secret, leaving a prefix or a suffix.
            if len(form) > _PARTIAL_SECRET_LENGTH:
                text = _mask_prefixes(text, form, mark)
                text = _mask_prefixes(text[::-1], form[::-1], mark[::-1])[::-1]
        return text

    def value(self, value: Any) -> Any:
        return map_leaves(value, self._leaf) if self._pattern else value

    def _leaf(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        return self._marks.get(str(value), value) if type(value) in (int, float) else value

    def marks_in(self, value: Any) -> list[str]:
        """Return the marks that appear in any of the value's strings."""
        marks = dict.fromkeys(self._marks.values())
        return [mark for mark in marks if any(mark in text for text in texts_in(value))]


def _mask_prefixes(text: str, secret: str, mark: str) -> str:
    """Replace each prefix of `secret` that is long enough to identify it with `mark`."""
    first, *rest = text.split(secret[:_PARTIAL_SECRET_LENGTH])
    tail = secret[_PARTIAL_SECRET_LENGTH:]
    common_prefix = os.path.commonprefix  # This compares by character, so it works on any text.
    return mark.join([first, *(each[len(common_prefix([each, tail])) :] for each in rest)])


def credentials(variables: Collection[str] = ()) -> dict[str, str]:
    """Return the environment variables that look like credentials or are named in `variables`.

    Values of under 8 characters are left out.
    """
    names = (name for name in os.environ if name in variables or _is_credential(name))
    return {name: value for name in names if len(value := os.environ[name]) >= 8}


@lru_cache(maxsize=4096)
def _is_credential(name: str) -> bool:
    return bool(_CREDENTIAL_NAME.search(name))


def without_passwords(text: str) -> str:
    """Mask the password of each URL in the text."""
    return _URL_PASSWORD.sub(rf"\1{MASK}", text)


def without_credentials(environment: Mapping[str, str], also: Collection[str]) -> dict[str, str]:
    """Return the environment without its credentials and without the variables in `also`."""
    return {
        name: value
        for name, value in environment.items()
        if not (name in also or _is_credential(name) or _WITHHELD_NAME.search(name))
        and not (_GIT_SETTING.match(name) or name == "CTXFLOW_STORE")
    }


def _encoded_forms(secret: str) -> set[str]:
    """Return the secret as it is, and as URLs, JSON and Python's messages would escape it."""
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
