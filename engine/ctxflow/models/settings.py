"""The user's configuration file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ctxflow.diagnostics import Findings
from ctxflow.errors import InputError
from ctxflow.home import home
from ctxflow.language.shape import check_shape
from ctxflow.language.yaml_reader import read_yaml


@dataclass(frozen=True, slots=True)
class Settings:
    model: str | None = None
    endpoints: Mapping[str, str | None] = field(default_factory=dict)
    """Trusted servers, each with the environment variable that holds its key, if it has its own."""


def settings_path() -> Path:
    return home() / "config.yaml"


def read_settings() -> Settings:
    try:
        settings_path().stat()
    except (FileNotFoundError, NotADirectoryError):
        return Settings()
    except OSError:
        pass  # Reading it will say what is wrong.
    findings = Findings()
    document = read_yaml(settings_path(), findings)
    if document and document.value is not None:
        check_shape(document, "config", findings)
    if document is None or findings.has_errors:
        raise InputError("\n".join(map(str, findings.sorted())))
    endpoints = {
        each["api_base"].rstrip("/"): each.get("api_key_env")
        for each in document.get("endpoints", [])
    }
    return Settings(document.get("model"), endpoints)
