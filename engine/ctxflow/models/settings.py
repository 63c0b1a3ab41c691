"""The user's configuration file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ctxflow.durations import parse_duration
from ctxflow.home import home
from ctxflow.language.data_files import read_data


@dataclass(frozen=True, slots=True)
class Endpoint:
    """Which credentials a server may be sent: one variable's key, or one provider's usual ones."""

    api_key_env: str | None = None
    provider: str | None = None


@dataclass(frozen=True, slots=True)
class Settings:
    model: str | None = None
    endpoints: Mapping[str, Endpoint] = field(default_factory=dict)
    embedding_model: str | None = None
    allow: tuple[str, ...] = ()
    keep_runs: float = 14 * 86400.0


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
        each.pop("api_base").rstrip("/"): Endpoint(**each) for each in data.get("endpoints", [])
    }
    return Settings(
        model=data.get("model"),
        endpoints=endpoints,
        embedding_model=data.get("embedding_model"),
        allow=tuple(data.get("allow", ())),
        keep_runs=parse_duration(data.get("keep_runs", Settings().keep_runs)),
    )
