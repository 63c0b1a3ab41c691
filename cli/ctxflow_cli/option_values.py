"""The values of `-i`, `--model`, `--allow` and the rate limits."""

import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import ctxflow
from ctxflow_cli.streams import repaired

_STDIN_BYTES = 64 * 1024 * 1024


def read_inputs(
    pairs: Iterable[str], files: Collection[str] = (), scratch: Path = Path()
) -> dict[str, Any]:
    """`scratch` is a folder for standard input, if one of the `files` is read from it."""
    written: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        name = repaired(name)
        if not equals or not name:
            raise ctxflow.InputError("write each input as -i name=value, or -i name=@file")
        if name in written:
            raise ctxflow.InputError(f"input `{name}` is given twice; keep one")
        written[name] = value
    if list(written.values()).count("@-") > 1:
        raise ctxflow.InputError("only one input can come from standard input (@-)")
    return {
        name: _file(value, scratch) if name in files else _text(name, value)
        for name, value in written.items()
    }


def _file(value: str, scratch: Path) -> str:
    if value != "@-":
        return value.removeprefix("@")
    copy = scratch / "stdin"
    copy.write_bytes(_stdin())
    return str(copy)


def _text(name: str, value: str) -> str:
    if value.startswith("@@") or not value.startswith("@"):
        return repaired(value.removeprefix("@"))
    if value == "@-":
        return ctxflow.decode_text(_stdin(), name="standard input").replace("\r\n", "\n")
    try:
        return ctxflow.read_text(Path(value[1:]).expanduser())
    except (ctxflow.InputError, RuntimeError) as error:
        raise ctxflow.InputError(f"input `{name}`: {error} (for a literal @, write @@)") from None


def _stdin() -> bytes:
    data = sys.stdin.buffer.read(_STDIN_BYTES + 1) if sys.stdin else b""
    if len(data) > _STDIN_BYTES:
        raise ctxflow.InputError(f"standard input is over {_STDIN_BYTES:,} bytes; send less")
    return data


def read_models(options: Iterable[str]) -> dict[str, str]:
    pairs = (option.split("=", 1) if "=" in option else ("default", option) for option in options)
    return {repaired(alias): name for alias, name in pairs}


def read_rates(options: Iterable[str]) -> dict[str, float]:
    pairs = (option.rpartition("=") for option in options)
    try:
        return {repaired(model) or "*": float(number) for model, _, number in pairs}
    except ValueError:
        raise ctxflow.InputError("write a rate limit as a number, or as MODEL=NUMBER") from None


def read_grants(options: Iterable[str]) -> tuple[str, ...]:
    grants = tuple(word.strip() for each in options for word in each.split(","))
    for grant in set(grants) - {"write", "run"}:
        raise ctxflow.InputError(f"`{grant}` cannot be allowed; choose from `write`, `run`")
    return grants
