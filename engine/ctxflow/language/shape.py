"""Checks a document against a JSON Schema, and turns each violation into a plain message."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator, ValidationError
from referencing import Registry
from referencing.jsonschema import DRAFT202012

from ctxflow.data.values import TYPE_WORDS, describe
from ctxflow.errors.diagnostics import Findings, Position, closest, suggest
from ctxflow.language.document import Item

_PACKAGE = Path(__file__).parent.parent
# Other tools use these names for the same keys. A spelling check alone would not suggest ours.
_KEY_SYNONYMS = {
    "args": "with",
    "base_url": "api_base",
    "depends_on": "needs",
    "extra_body": "params",
    "extra_headers": "headers",
    "foreach": "for_each",
    "if": "when",
    "loop": "repeat",
    "mcpServers": "mcp",
    "mcp_servers": "mcp",
    "rubric": "judge",
    "max_tokens": "max_output_tokens",
    "params": "with",
    "producer": "use",
    "retries": "retry",
    "user": "prompt",
}
_FIXES_BY_KEY = {
    "allow": "a flow cannot approve its own tools; run it with --allow write or --allow run",
    "optional": "write `required: false`",
    "api_key": "keep keys out of this file: set the provider's environment variable",
}
_BOUNDS = {"minimum": "at least", "maximum": "at most", "exclusiveMinimum": "more than"}


@cache
def _validator(name: str) -> Draft202012Validator:
    """Return the validator for one of ctxflow's schemas.

    Its registry holds only the flow's schema, which the others refer to, so nothing is fetched.
    """
    flow = DRAFT202012.create_resource(_read_schema("flow"))
    registry = Registry().with_resource("flow.schema.json", flow)
    return Draft202012Validator(_read_schema(name), registry=registry)


@cache
def _read_schema(name: str) -> Any:
    # A wheel carries the schemas inside the package; a checkout keeps them at its root.
    folder = _PACKAGE / "schemas"
    folder = folder if folder.is_dir() else _PACKAGE.parent.parent / "schemas"
    return json.loads((folder / f"{name}.schema.json").read_text("utf-8"))


def check_shape(document: Item, schema_name: str, findings: Findings) -> None:
    """Report each violation, and mark the items that later stages must not trust as broken."""
    rejected = []
    for error in _validator(schema_name).iter_errors(document.plain()):
        item, name, key_at = document, "the file", document.at
        already_reported = item.broken
        for step in error.absolute_path:
            if isinstance(step, str):
                name, key_at = f"`{step}`", item.keys[step]
            else:
                name, key_at = f"an item of {name}", item.value[step].at
            item = item.value[step]
            already_reported |= item.broken
        if already_reported:
            continue
        if "propertyNames" in list(error.absolute_schema_path)[-2:]:
            fix = _schema(error).get("patternErrorMessage", "")
            problem = f"cannot be set in {name}" if error.validator == "not" else "cannot be a name"
            findings.error(item.keys[str(error.instance)], f"`{error.instance}` {problem}", fix)
        elif error.validator == "additionalProperties":
            _unknown_keys(item, _schema(error), findings)
        elif error.validator in ("required", "dependentRequired", "oneOf"):
            _missing_keys(item, name, key_at, error, findings)
        else:
            findings.error(key_at if item.value is None else item.at, *_bad_value(name, error))
            rejected.append(item)
    for item in rejected:
        item.broken = True


def _schema(error: ValidationError) -> dict[str, Any]:
    assert isinstance(error.schema, dict)
    return error.schema


def _intended_key(key: str, schema: dict[str, Any]) -> str | None:
    known = schema["properties"]
    return _KEY_SYNONYMS[key] if _KEY_SYNONYMS.get(key) in known else closest(key, known)


def _unknown_keys(item: Item, schema: dict[str, Any], findings: Findings) -> None:
    for key in item.value.keys() - schema["properties"].keys():
        if key in _FIXES_BY_KEY:
            fix = _FIXES_BY_KEY[key]
        elif ":" in key or "：" in key:
            fix = "write a plain colon and a space after the key"
        elif intended := _intended_key(key, schema):
            fix = f"did you mean `{intended}`?"
        elif item.value[key].value is None:
            fix = "if this is part of the text before it, put that text in quotes"
        else:
            fix = suggest(key, schema["properties"], "remove it, or check its indentation")
        findings.error(item.keys[key], f"unknown key `{key}`", fix)


def _missing_keys(
    item: Item, name: str, at: Position, error: ValidationError, findings: Findings
) -> None:
    if not isinstance(item.value, dict):
        return
    schema = _schema(error)
    rule = schema[str(error.validator)]
    # A misspelt key has been reported as unknown; it is not also missing.
    given = {
        *item.value,
        *(_intended_key(key, schema) for key in item.value.keys() - schema["properties"]),
    }
    if error.validator == "required":
        for key in set(rule) - given:
            findings.error(at, f"{name} has no `{key}`", f"add `{key}`")
    elif error.validator == "oneOf":
        options = [option["required"][0] for option in rule]
        if len(present := [key for key in options if key in item.value]) > 1:
            message = f"{name} has both `{present[0]}` and `{present[1]}`"
            findings.error(item.keys[present[1]], message, "keep one")
        elif given.isdisjoint(options):
            listed = " nor ".join(f"`{key}`" for key in options)
            findings.error(at, f"{name} has neither {listed}", "add one of them")
    else:
        choices = {option["required"][0] for option in schema.get("oneOf", ())}
        for key in rule.keys() & item.value.keys():
            partner = rule[key][0]
            if partner not in given and (partner not in choices or given & choices):
                message = f"`{key}` works only together with `{partner}`"
                findings.error(item.keys[key], message, f"add `{partner}`, or remove `{key}`")


def _bad_value(name: str, error: ValidationError) -> tuple[str, str]:
    schema, keyword = _schema(error), str(error.validator)
    rule, found = schema[keyword], describe(error.instance)
    if keyword == "type":
        types = [rule] if isinstance(rule, str) else rule
        wanted = " or ".join(TYPE_WORDS[each] for each in types)
        return f"{name} must be {wanted}, not {found}", _type_fix(types, error.instance, schema)
    if keyword == "enum" and str(error.instance) in map(str, rule):
        return f"{name} cannot be {found}", "remove the quotes"
    if keyword == "enum":
        return f"{name} cannot be {found}", suggest(str(error.instance), map(str, rule))
    if keyword == "pattern":
        return f"{name} is not valid", schema["patternErrorMessage"]
    if keyword in _BOUNDS:
        return f"{name} cannot be {found}", f"make it {_BOUNDS[keyword]} {rule}"
    return f"{name} is empty", "fill it in, or remove it"


def _type_fix(types: list[str], found: object, schema: dict[str, Any]) -> str:
    if found is None:
        return "fill it in, and check that the lines under it are indented"
    example = f"{{{next(iter(schema.get('properties', ())), 'name')}: ...}}"
    if "boolean" in types and "string" not in types:
        return "write `true` or `false`" + (f", or {example}" if "object" in types else "")
    if "string" in types and not isinstance(found, dict):
        return "put it in quotes"
    if "array" in types:
        return "write it as [first, second]"
    if "object" in types:
        return f"write it as {example}"
    plain = "write plain digits, with no quotes, unit or template"
    return plain if isinstance(found, str) else "change the value"
