"""Parses a step's `schema`, a JSON Schema that is written in the flow or in a file."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from ctxflow.data.values import TYPE_WORDS
from ctxflow.errors.diagnostics import Findings, closest, suggest
from ctxflow.language.document import Item
from ctxflow.language.input_types import resolve_path
from ctxflow.language.spec import REGEX_ERRORS
from ctxflow.language.yaml_reader import read_yaml

_SUBSCHEMA_KEYWORDS = (
    *("items", "prefixItems", "contains", "additionalProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
)
# The value of each of these keywords maps names to subschemas.
_MAP_KEYWORDS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_KEYWORDS = frozenset(
    (
        *Draft202012Validator.VALIDATORS,
        *_SUBSCHEMA_KEYWORDS,
        *_MAP_KEYWORDS,
        *("$schema", "$id", "$anchor", "$comment", "title", "description", "default", "examples"),
        *("minContains", "maxContains", "additionalItems", "dependencies"),
    )
)


def parse_schema(item: Item | None, folder: Path, findings: Findings) -> Validator | None:
    if item and isinstance(item.value, str):
        path = resolve_path(item.value, folder)
        if not path.is_file():
            fix = "write the schema here, or name a JSON or YAML file, relative to the flow"
            findings.error(item.at, f"there is no file {path}", fix)
            return None
        item = read_yaml(path, findings)
    if item is None:
        return None
    schema = item.plain()
    if not isinstance(schema, dict):
        findings.error(item.at, "this is not a JSON Schema", "begin it with `type: object`")
        return None
    if not _is_well_formed(item, _validator_class(schema), findings):
        return None
    for subschema in _subschemas(item):
        _check_subschema(subschema, schema, findings)
    return validator_of(schema)


def validator_of(schema: Mapping[str, Any]) -> Validator:
    """Return the validator for a well-formed schema."""
    kind = _validator_class(schema)
    # The registry is empty because the default one would fetch a remote `$ref`.
    return kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER)


def _validator_class(schema: Mapping[str, Any]) -> type[Validator]:
    declared = schema if isinstance(schema.get("$schema"), str) else {}
    return validator_for(declared, default=Draft202012Validator)


def _is_well_formed(item: Item, kind: Any, findings: Findings) -> bool:
    checker = kind(kind.META_SCHEMA, format_checker=kind.FORMAT_CHECKER)
    try:
        errors = [best_match([error]) for error in checker.iter_errors(item.plain())]
    except REGEX_ERRORS as cause:  # jsonschema itself catches only `re.error`.
        findings.error(item.at, f"in the schema, a pattern cannot be used: {cause}", "correct it")
        return False
    for error in errors:
        place, message, fix = item, error.message, "correct it as JSON Schema"
        for step in error.absolute_path:
            place = place.value[step]
        if "type" in list(error.absolute_path)[-2:] and isinstance(error.instance, str):
            message, fix = f"unknown type `{error.instance}`", suggest(error.instance, TYPE_WORDS)
        elif list(error.absolute_path)[-1:] == ["required"]:
            fix = "list the names beside `properties`, as in `required: [name]`"
        findings.error(place.at, f"in the schema: {message}", fix)
    return not errors


def _subschemas(schema: Item) -> Iterator[Item]:
    if isinstance(schema.value, dict):
        yield schema
        inner = [each for key in _SUBSCHEMA_KEYWORDS for each in schema.elements(key)]
        for key in _MAP_KEYWORDS:
            if (named := schema.child(key)) and isinstance(named.value, dict):
                inner += named.value.values()
        for each in inner:
            yield from _subschemas(each)


def _check_subschema(subschema: Item, root: dict[str, Any], findings: Findings) -> None:
    for key in subschema.value.keys() - _KEYWORDS:
        if not key.startswith("x-"):
            meant = closest(key, _KEYWORDS)
            fix = f"did you mean `{meant}`?" if meant else "a field belongs under `properties`"
            findings.warning(subschema.keys[key], f"JSON Schema ignores the key `{key}`", fix)
    if target := subschema.child("$ref"):
        resolver = Registry().resolver_with_root(DRAFT202012.create_resource(root))
        try:
            resolver.lookup(target.value)
        except (Unresolvable, ValueError):
            fix = "put it under `$defs`, and write `#/$defs/NAME`; nothing is fetched"
            findings.error(target.at, f"`{target.value}` is not in this schema", fix)
