"""Inspects and tightens JSON Schemas for models' structured output."""

from collections.abc import Iterator, Mapping
from typing import Any

from ctxflow.data.values import thaw


def is_strict(schema: Mapping[str, Any]) -> bool:
    """Say whether OpenAI can enforce the schema: all objects closed, all fields required."""
    return schema.get("type") == "object" and all(
        part.get("additionalProperties") is False
        and set(part.get("required", ())) == set(part.get("properties", ()))
        for part in _objects(schema)
    )


def needs_unnamed_fields(schema: Mapping[str, Any]) -> bool:
    """Say whether closing the schema's objects would shut out data that it asks for."""
    return any(
        part.get("additionalProperties") not in (None, False)
        or "patternProperties" in part
        or set(part.get("required", ())) - set(part.get("properties", ()))
        or not (part.get("properties") or part.get("additionalProperties") is False)
        for part in _objects(schema)
    )


def closed(schema: Any) -> Any:
    """Return a stricter copy, whose objects have only the fields that they name."""
    copy = thaw(schema)
    parts = list(_parts(copy))
    if not any(part.keys() & {"allOf", "if", "dependentRequired"} for part in parts):
        for part in parts:
            named = part.get("properties", {})
            if named and named.keys() >= set(part.get("required", ())):
                part.setdefault("additionalProperties", False)
    return copy


def _objects(schema: Any) -> Iterator[Any]:
    return (part for part in _parts(schema) if "object" in str(part.get("type")))


def _parts(schema: Any) -> Iterator[Any]:
    if isinstance(schema, Mapping):
        yield schema
        named = (schema.get(key, {}).values() for key in ("properties", "$defs", "definitions"))
        listed = (schema.get(key, ()) for key in ("anyOf", "oneOf", "allOf", "prefixItems"))
        for group in (*named, *listed, [schema.get("items")]):
            for inner in group:
                yield from _parts(inner)
