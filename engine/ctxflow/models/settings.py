"""Reads the user's configuration file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from ctxflow.data import limits
from ctxflow.data.durations import parse_duration
from ctxflow.data.home import home
from ctxflow.errors import InputError
from ctxflow.errors.diagnostics import Findings, Source
from ctxflow.language.data_files import parse_document
from ctxflow.language.secret_values import secrets_in
from ctxflow.language.settings import model as parse_model
from ctxflow.language.spec import ModelSpec
from ctxflow.plugins.text_files import read_text


@dataclass(frozen=True, slots=True)
class Endpoint:
    """The credentials that a server may be sent: one variable's key, or one provider's own."""

    api_key_env: str | None = None
    provider: str | None = None


@dataclass(frozen=True, slots=True)
class Settings:
    model: str | None = None
    endpoints: Mapping[str, Endpoint] = field(default_factory=dict)
    embedding_model: str | None = None
    allow: tuple[str, ...] = ()
    keep_runs: float = 14 * 86400.0
    models: Mapping[str, ModelSpec] = field(default_factory=dict)
    """The default settings of each model, by its name."""

    def secret_names(self) -> list[str]:
        """Return the variables that hold this file's keys and its headers' secrets."""
        keys = (each.api_key_env for each in self.endpoints.values())
        in_headers = (name for each in self.models.values() for name in secrets_in(each.headers))
        return [*filter(None, keys), *in_headers]


def settings_path() -> Path:
    return home() / "config.yaml"


def read_settings() -> Settings:
    try:
        settings_path().stat()
    except (FileNotFoundError, NotADirectoryError):
        return Settings()
    except OSError:
        pass  # Reading it will say what is wrong.
    return _parse(str(settings_path()), read_text(settings_path(), max_bytes=limits.YAML_BYTES))


@lru_cache(maxsize=4)
def _parse(path: str, text: str) -> Settings:
    """Parse the file. This is cached, since every run reads it and parsing takes milliseconds."""
    document, findings = parse_document(Source(path, text), "config"), Findings()
    data = document.plain() or {}
    models = {
        name: parse_model(item, None, findings) for name, item, _ in document.entries("models")
    }
    if findings.has_errors:
        raise InputError("\n".join(map(str, findings.sorted())))
    endpoints = {
        each.pop("api_base").rstrip("/"): Endpoint(**each) for each in data.get("endpoints", [])
    }
    return Settings(
        model=data.get("model"),
        endpoints=endpoints,
        embedding_model=data.get("embedding_model"),
        allow=tuple(data.get("allow", ())),
        keep_runs=parse_duration(data.get("keep_runs", Settings().keep_runs)),
        models=models,
    )
