"""Downloads and converts a model once, and keeps it under the home folder."""

import io
import json
import logging
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from filelock import FileLock
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import RemoteEntryNotFoundError
from safetensors import SafetensorError
from tqdm import tqdm

from ctxflow.data.home import private_folder
from ctxflow.errors import ModelError
from ctxflow.models.backend import Reporter
from ctxflow.models.local.folders import converted_folder, own_folder

_SHARD_INDEX = "model.safetensors.index.json"


class Architecture(Protocol):
    """A module that converts one kind of model."""

    def check_supported(self, config: dict[str, Any], name: str) -> None: ...

    def fetch_settings(self, fetch: Callable[[str], Path]) -> None: ...

    def convert(self, source: Path, target: Path, config: dict[str, Any]) -> None: ...


def converted_model(source: str, kind: Architecture, reporter: Reporter, alternative: str) -> Path:
    """Return the folder of the converted model, downloading and converting it if necessary.

    `source` is a Hugging Face repository, or a folder with its files. `alternative` tells a user
    who cannot download it what else they can do.
    """
    folder = own_folder(source)
    try:
        target = converted_folder(source)
        if not target.is_dir():
            private_folder(target.parent.name)
            with FileLock(f"{target}.lock"):
                if not target.is_dir():
                    _build(folder or _download(source, kind, reporter, alternative), kind, target)
    except OSError as error:
        fix = "check the path and the free space" + ("" if folder else ", or set CTXFLOW_HOME")
        raise ModelError(f"cannot set up local/{source} ({error}); {fix}") from None
    return target


def _build(weights: Path, kind: Architecture, target: Path) -> None:
    """Convert in a temporary folder and rename it, so that a kill never leaves half a model."""
    partial = Path(f"{target}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(mode=0o700)
    try:
        config = json.loads((weights / "config.json").read_bytes())
        kind.check_supported(config, weights.name)
        kind.convert(weights, partial, config)
        partial.rename(target)
    except (KeyError, ValueError, SafetensorError) as error:
        raise ModelError(
            f"the model in {weights} is incomplete or damaged ({type(error).__name__}: {error}); "
            "download it again"
        ) from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _download(repository: str, kind: Architecture, reporter: Reporter, alternative: str) -> Path:
    class Bar(tqdm):  # type: ignore[type-arg]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **{**kwargs, "file": io.StringIO(), "disable": False})

        def display(self, msg: str | None = None, pos: int | None = None) -> None:
            if self.total and self.total > 10_000_000:
                reporter.downloading(repository, int(self.n), int(self.total))

    def fetch(name: str) -> Path:
        return Path(hf_hub_download(repository, name, tqdm_class=Bar))

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        config = fetch("config.json")
        kind.check_supported(json.loads(config.read_bytes()), repository)
        reporter.notice(f"setting up {repository}; this happens once")
        fetch("tokenizer.json")
        kind.fetch_settings(fetch)
        try:
            fetch("model.safetensors")
        except RemoteEntryNotFoundError:
            for shard in set(json.loads(fetch(_SHARD_INDEX).read_bytes())["weight_map"].values()):
                fetch(shard)
    except ModelError:
        raise
    except Exception as error:
        reason = str(error).strip().split("\n")[0].split(". ")[0]
        raise ModelError(
            f"cannot download {repository} from Hugging Face ({reason}); check the name and your "
            f"network, set HF_ENDPOINT to a mirror, or {alternative}"
        ) from None
    return config.parent
