"""Reads a model's safetensors files, and saves the converted model."""

import shutil
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches numpy bfloat16, in which most weights are stored)
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from tokenizers import Tokenizer


class Weights:
    """Reads one tensor at a time: all of them at once in float32 take many gigabytes."""

    def __init__(self, folder: Path) -> None:
        self._files = {}
        for path in folder.glob("model*.safetensors"):
            with safe_open(path, framework="numpy") as file:
                self._files.update(dict.fromkeys(file.keys(), path))

    def __contains__(self, name: str) -> bool:
        return f"{name}.weight" in self._files

    def read(self, name: str, part: str = "weight") -> NDArray[np.float32]:
        with safe_open(self._files[f"{name}.{part}"], framework="numpy") as file:
            return np.asarray(file.get_tensor(f"{name}.{part}")).astype(np.float32)

    def quantise(self, into: Any, *names: str) -> None:
        """Stack the named matrices, and scale each row to fill the range of int8."""
        matrix = np.concatenate([self.read(name) for name in names])
        peaks = np.maximum(matrix.max(axis=1), -matrix.min(axis=1))
        into.weight_scale = (127 / np.where(peaks > 1e-30, peaks, 127)).astype(np.float32)
        matrix *= into.weight_scale[:, None]
        into.weight = np.rint(matrix, out=matrix).astype(np.int8)


def save(spec: Any, config: dict[str, Any], source: Path, target: Path) -> None:
    tokenizer = Tokenizer.from_str((source / "tokenizer.json").read_text("utf-8"))
    spec.register_vocabulary(
        [tokenizer.id_to_token(n) or f"<unused {n}>" for n in range(config["vocab_size"])]
    )
    spec.validate()
    spec.save(str(target))
    shutil.copyfile(source / "tokenizer.json", target / "tokenizer.json")
