"""Downloads and converts a model once, and keeps it under the home folder."""

import hashlib
import io
import json
import logging
import shutil
from pathlib import Path
from typing import Any

from filelock import FileLock
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import RemoteEntryNotFoundError
from tqdm import tqdm

from ctxflow.errors import ModelError
from ctxflow.home import private_folder
from ctxflow.models.backend import Reporter
from ctxflow.models.local.conversion import check_supported, convert

_SHARD_INDEX = "model.safetensors.index.json"


def converted_model(source: str, reporter: Reporter) -> Path:
    """The folder to load. `source` is a Hugging Face repository, or a folder with its files."""
    folder = Path(source).expanduser() if source.startswith((".", "/", "~")) else None
    try:
        target = private_folder("models") / _folder_name(source, folder)
        if not target.is_dir():
            with FileLock(f"{target}.lock"):
                if not target.is_dir():
                    _build(folder or _download(source, reporter), target)
    except OSError as error:
        fix = "check the path and the free space" + ("" if folder else ", or set CTXFLOW_HOME")
        raise ModelError(f"cannot set up local/{source} ({error}); {fix}") from None
    return target


def _folder_name(source: str, folder: Path | None) -> str:
    if folder is None:
        return source.replace("/", "--")
    files = sorted((str(f.resolve()), f.stat().st_mtime_ns) for f in folder.iterdir())
    return f"{folder.resolve().name}-{hashlib.sha256(repr(files).encode()).hexdigest()[:12]}"


def _build(weights: Path, target: Path) -> None:
    """Built aside and then renamed, so that a kill never leaves half a model in place."""
    partial = Path(f"{target}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(mode=0o700)
    try:
        convert(weights, partial)
        partial.rename(target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _download(repository: str, reporter: Reporter) -> Path:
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
        check_supported(json.loads(config.read_bytes()), repository)
        reporter.notice(f"setting up {repository}; this happens once")
        fetch("tokenizer.json")
        if "chat_template" not in json.loads(fetch("tokenizer_config.json").read_bytes()):
            fetch("chat_template.jinja")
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
            "network, set HF_ENDPOINT to a mirror, or choose another model with --model"
        ) from None
    return config.parent
