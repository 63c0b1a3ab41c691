"""The user's configuration file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ctxflow.home import home
from ctxflow.language.data_files import read_data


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
    data = read_data(settings_path(), "config")
    endpoints = {
        each["api_base"].rstrip("/"): each.get("api_key_env") for each in data.get("endpoints", [])
    }
    return Settings(data.get("model"), endpoints)
