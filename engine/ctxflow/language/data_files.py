"""Files of plain data, in JSON or YAML."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from ctxflow import limits
from ctxflow.diagnostics import Findings, Source
from ctxflow.errors import InputError
from ctxflow.language.shape import check_shape
from ctxflow.language.yaml_reader import parse_yaml
from ctxflow.textfiles import read_text


def read_data(path: Path, schema_name: str | None = None) -> dict[str, Any]:
    """The mapping in a file. Raises InputError, with the place of each problem."""
    text = read_text(path, max_bytes=limits.YAML_BYTES)
    if schema_name is None and text.lstrip().startswith("{"):
        # PyYAML reads most JSON but not all. It is left the faulty files, to place their errors.
        with suppress(ValueError, RecursionError):
            return dict(json.loads(text, object_pairs_hook=_without_duplicates))
    findings = Findings()
    document = parse_yaml(Source(str(path), text), findings)
    if document and not isinstance(document.value, dict | None):
        findings.error(document.at, "this is not a mapping", 'write {"name": "value"}')
    elif document and document.value and schema_name:
        check_shape(document, schema_name, findings)
    if document is None or findings.has_errors:
        raise InputError("\n".join(map(str, findings.sorted())))
    return document.plain() or {}


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("duplicate key")
    return mapping
