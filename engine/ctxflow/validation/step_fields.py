"""Checks that a step will have the fields that are read from it."""

from collections.abc import Mapping, Sequence
from typing import Any

from ctxflow.errors.diagnostics import closest, suggest
from ctxflow.language import spec

Problem = tuple[str, str]
"""An error message and its fix."""

_COMMON_FIELDS = ("text", "code", "blocks")


def field_problem(step: spec.Step, path: Sequence[str]) -> Problem | None:
    """Return the problem with reading this path of fields from a step, if there is one."""
    if not path:
        return None
    field, rest = path[0], path[1:]
    if isinstance(step, spec.RepeatSpec) and field in step.body.steps:
        return field_problem(step.body.steps[field], rest)
    if field not in (fields := fields_of(step)):
        fix = suggest(field, fields)
        if field == "data" and isinstance(step, spec.StepSpec):
            fix = "give the step a `schema`"
        return f"{step.label} has no field `{field}`", fix
    if isinstance(step, spec.StepSpec | spec.AskStepSpec) and step.schema and field == "data":
        return _data_problem(step.schema.schema, rest)
    if isinstance(step, spec.SubFlowSpec) and field == "output" and rest and step.is_parsed:
        keys = step.body.output.value
        if isinstance(keys, dict) and rest[0] not in keys:
            return f"the output of {step.path.text} has no `{rest[0]}`", suggest(rest[0], keys)
    return None


def fields_of(step: spec.Step) -> tuple[str, ...]:
    if isinstance(step, spec.ForEachSpec):
        data = ("data",) if "data" in fields_of(step.body.steps[step.name]) else ()
        return ("results", "errors", *data, *_COMMON_FIELDS)
    if isinstance(step, spec.RepeatSpec):
        return (*step.body.steps, "rounds", *_COMMON_FIELDS)
    if isinstance(step, spec.SubFlowSpec):
        return ("output", *_COMMON_FIELDS)
    if isinstance(step, spec.ToolStepSpec):
        return ("result", *_COMMON_FIELDS)
    if isinstance(step, spec.AskStepSpec):
        return ("data", "question", *_COMMON_FIELDS)
    fields = [*_COMMON_FIELDS, "reasoning", "citations"]
    if step.schema:
        fields.append("data")
    if step.tools:
        fields.append("tool_calls")
    return tuple(fields)


def _data_problem(schema: Any, path: Sequence[str]) -> Problem | None:
    """Check a path against a schema. If that allows other fields, only a likely typo fails."""
    known = schema.get("properties") if isinstance(schema, Mapping) else None
    if not path or not known or schema.keys() & {"allOf", "anyOf", "oneOf", "$ref", "if"}:
        return None
    if path[0] in known:
        return _data_problem(known[path[0]], path[1:])
    is_closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
    if path[0] not in schema.get("required", ()) and (is_closed or closest(path[0], known)):
        return f"the schema has no field `{path[0]}`", suggest(path[0], known, "add it there")
    return None
