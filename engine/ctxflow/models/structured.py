"""How to ask a provider for JSON that fits a schema."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from ctxflow.models.credentials import Route
from ctxflow.values import thaw


def response_formats(litellm: Any, route: Route, schema: Mapping[str, Any]) -> list[Any]:
    """The strongest first. The last is None, which leaves it to the prompt."""
    name, provider = route.bare_name, route.provider
    taken = None
    with suppress(Exception):
        taken = litellm.get_supported_openai_params(model=name, custom_llm_provider=provider)
    is_listed = any(each in litellm.model_cost for each in (name, f"{provider}/{name}"))
    # Of a model that it does not list, such as one on the user's own server, litellm knows nothing.
    if "response_format" not in (taken or ()) and is_listed:
        return [None]
    formats: list[Any] = []
    if not is_listed or litellm.supports_response_schema(name, provider):
        asked = {"name": "reply", "schema": thaw(schema), "strict": _is_strict(schema)}
        formats.append({"type": "json_schema", "json_schema": asked})
    if schema.get("type") == "object":
        formats.append({"type": "json_object"})
    return [*formats, None]


def _is_strict(schema: Mapping[str, Any]) -> bool:
    """OpenAI enforces only a schema whose objects are closed, with every field required."""
    objects = [part for part in _parts(schema) if "object" in str(part.get("type"))]
    return schema.get("type") == "object" and all(
        part.get("additionalProperties") is False
        and set(part.get("required", ())) == set(part.get("properties", ()))
        for part in objects
    )


def closed(schema: Any) -> Any:
    """A stricter copy, whose objects have only the fields that they name."""
    copy = thaw(schema)
    parts = list(_parts(copy))
    if not any(part.keys() & {"allOf", "if", "dependentRequired"} for part in parts):
        for part in parts:
            named = part.get("properties", {})
            if named and named.keys() >= set(part.get("required", ())):
                part.setdefault("additionalProperties", False)
    return copy


def _parts(schema: Any) -> Iterator[Any]:
    if isinstance(schema, Mapping):
        yield schema
        named = (schema.get(key, {}).values() for key in ("properties", "$defs", "definitions"))
        listed = (schema.get(key, ()) for key in ("anyOf", "oneOf", "allOf", "prefixItems"))
        for group in (*named, *listed, [schema.get("items")]):
            for inner in group:
                yield from _parts(inner)
