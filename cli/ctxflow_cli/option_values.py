"""Parses the values of `-i`, `--model`, `--allow`, `--rpm` and `--tpm`."""

import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import ctxflow
from ctxflow_cli.streams import decode_argument

_MAX_STDIN_BYTES = 64 * 1024 * 1024


def read_inputs(
    pairs: Iterable[str], files: Collection[str] = (), scratch: Path = Path()
) -> dict[str, Any]:
    """Parse `-i NAME=VALUE` pairs into a flow's inputs.

    `files` names the inputs of type `file`. If one of them comes from standard input, it is copied
    into the folder `scratch`.
    """
    values: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        name = decode_argument(name)
        if not equals or not name:
            raise ctxflow.InputError("write each input as -i name=value, or -i name=@file")
        if name in values:
            raise ctxflow.InputError(f"input `{name}` is given twice; keep one")
        values[name] = value
    if list(values.values()).count("@-") > 1:
        raise ctxflow.InputError("only one input can come from standard input (@-)")
    return {
        name: _file_input(value, scratch) if name in files else _text_input(name, value)
        for name, value in values.items()
    }


def _file_input(value: str, scratch: Path) -> str:
    if value != "@-":
        return value.removeprefix("@")
    copy = scratch / "stdin"
    copy.write_bytes(_read_stdin())
    return str(copy)


def _text_input(name: str, value: str) -> str:
    if value.startswith("@@") or not value.startswith("@"):
        return decode_argument(value.removeprefix("@"))
    if value == "@-":
        return ctxflow.decode_text(_read_stdin(), name="standard input").replace("\r\n", "\n")
    try:
        return ctxflow.read_text(Path(value[1:]).expanduser())
    except (ctxflow.InputError, RuntimeError) as error:
        raise ctxflow.InputError(f"input `{name}`: {error} (for a literal @, write @@)") from None


def _read_stdin() -> bytes:
    data = sys.stdin.buffer.read(_MAX_STDIN_BYTES + 1) if sys.stdin else b""
    if len(data) > _MAX_STDIN_BYTES:
        raise ctxflow.InputError(f"standard input is over {_MAX_STDIN_BYTES:,} bytes; send less")
    return data


def read_models(options: Iterable[str]) -> dict[str, str]:
    """Parse `[ALIAS=]NAME` values into model names by alias."""
    pairs = (option.split("=", 1) if "=" in option else ("default", option) for option in options)
    return {decode_argument(alias): name for alias, name in pairs}


def read_rates(options: Iterable[str]) -> dict[str, float]:
    """Parse `[MODEL=]N` values into limits by model. The key `*` stands for every model."""
    pairs = (option.rpartition("=") for option in options)
    try:
        return {decode_argument(model) or "*": float(number) for model, _, number in pairs}
    except ValueError:
        raise ctxflow.InputError("write a rate limit as a number, or as MODEL=NUMBER") from None


def read_grants(options: Iterable[str]) -> tuple[str, ...]:
    """Parse the values of `--allow`, which may be separated by commas."""
    grants = tuple(word.strip() for each in options for word in each.split(","))
    if unknown := [grant for grant in grants if grant not in ("write", "run")]:
        raise ctxflow.InputError(f"`{unknown[0]}` cannot be allowed; choose from `write`, `run`")
    return grants
