"""The folder that holds the user's settings and state."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    chosen = os.environ.get("CTXFLOW_HOME")
    if chosen:
        return Path(chosen).expanduser().absolute()
    return platformdirs.user_data_path("ctxflow", appauthor=False)


def private_folder(*names: str) -> Path:
    """Return a folder under the home, creating it with access for its owner only."""
    folder = home()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in names:
        folder /= name
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder
