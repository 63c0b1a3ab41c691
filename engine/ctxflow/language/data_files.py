"""Reads files of plain data, in JSON or YAML."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from ctxflow.data import limits
from ctxflow.errors import InputError
from ctxflow.errors.diagnostics import Findings, Source
from ctxflow.language.document import Item
from ctxflow.language.shape import check_shape
from ctxflow.language.yaml_reader import parse_yaml
from ctxflow.plugins.text_files import read_text


def read_data(path: Path, schema_name: str | None = None) -> dict[str, Any]:
    """Return the mapping in a file. Raises InputError, with the place of each problem."""
    text = read_text(path, max_bytes=limits.YAML_BYTES)
    if schema_name is None and text.lstrip().startswith("{"):
        # PyYAML cannot read all JSON. Invalid JSON still goes to it, to get the error's position.
        with suppress(ValueError, RecursionError):
            return dict(json.loads(text, object_pairs_hook=_without_duplicates))
    return parse_document(Source(str(path), text), schema_name).plain() or {}


def parse_document(source: Source, schema_name: str | None) -> Item:
    """Parse a mapping, keeping its positions. Raises InputError as `read_data` does."""
    findings = Findings()
    document = parse_yaml(source, findings)
    if document and not isinstance(document.value, dict | None):
        findings.error(document.at, "this is not a mapping", 'write {"name": "value"}')
    elif document and document.value and schema_name:
        check_shape(document, schema_name, findings)
    if document is None or findings.has_errors:
        raise InputError("\n".join(map(str, findings.sorted())))
    return document


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("duplicate key")
    return mapping
