"""Turns a tool's signature and docstring into a JSON Schema and a check of its arguments."""

import dataclasses
import inspect
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from typing import Annotated, Any

import docstring_parser
import pydantic
from pydantic.json_schema import GenerateJsonSchema

from ctxflow.data.values import thaw
from ctxflow.errors import ToolError
from ctxflow.errors.diagnostics import suggest
from ctxflow.plugins.signature import Signature, annotation_of
from ctxflow.plugins.workspace import confined


class _MinimalSchema(GenerateJsonSchema):
    """Omits titles, which only cost tokens, and the `path` format, which some providers refuse."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate_inner(self, schema: Any) -> dict[str, Any]:
        found = super().generate_inner(schema)
        return {k: v for k, v in found.items() if (k, v) != ("format", "path")}


class Contract:
    """The description and schema that a model is shown for a tool, and the check of its calls."""

    def __init__(self, function: Callable[..., Any], signature: Signature) -> None:
        docstring = docstring_parser.parse(inspect.getdoc(function) or "")
        about = {each.arg_name: each.description for each in docstring.params}
        parts = (docstring.short_description, docstring.long_description)
        gap = "\n\n" if docstring.blank_after_short_description else "\n"
        self.description = gap.join(filter(None, parts))
        self._signature = signature
        declared = inspect.signature(function).parameters
        # Fields are numbered, since pydantic keeps names such as `json` and `schema` for itself.
        fields: dict[str, Any] = {
            f"field_{number}": _field(function, declared[name], about.get(name))
            for number, name in enumerate(signature.parameters)
        }
        config = pydantic.ConfigDict(
            extra="allow" if signature.has_kwargs else "forbid", coerce_numbers_to_str=True
        )
        try:
            self._model = pydantic.create_model("arguments", __config__=config, **fields)
            schema = self._model.model_json_schema(schema_generator=_MinimalSchema)
        except pydantic.PydanticUserError as error:
            raise TypeError(
                f"a parameter has no form in JSON: {_first_sentence(error.message)}"
            ) from None
        self.schema: dict[str, Any] = {k: v for k, v in schema.items() if k != "title"}

    def bind(self, arguments: Mapping[str, Any], workspace: Path) -> dict[str, Any]:
        """Validate a call's arguments, and confine its paths to the workspace.

        A null leaves a parameter at its default, unless the parameter accepts None.
        """
        parameters = self._signature.parameters
        given = {
            name: thaw(value)
            for name, value in arguments.items()
            if value is not None
            or name not in parameters
            or parameters[name].required
            or "null" in parameters[name].kinds
        }
        try:
            checked = self._model.model_validate(given)
        except pydantic.ValidationError as error:
            problems = "; ".join(map(self._describe_error, error.errors()[:10]))
            raise ToolError(f"wrong arguments: {problems}") from None
        bound = dict(checked.model_extra or {})
        for number, name in enumerate(parameters):
            value = getattr(checked, f"field_{number}")
            is_trusted_default = (
                name not in given and isinstance(value, PurePath) and value.is_absolute()
            )
            bound[name] = value if is_trusted_default else _confine_paths(workspace, value)
        return bound

    def _describe_error(self, error: Mapping[str, Any]) -> str:
        name = ".".join(map(str, error["loc"]))
        if error["type"] == "missing":
            return f"`{name}` is missing"
        if error["type"] == "extra_forbidden":
            return f"there is no `{name}` ({suggest(name, self._signature.parameters, 'omit it')})"
        return f"`{name}`: {error['msg']}"


def _field(function: Callable[..., Any], parameter: inspect.Parameter, about: str | None) -> Any:
    annotation = annotation_of(function, parameter)
    notes: dict[str, Any] = {"description": " ".join(about.split())} if about else {}
    own = pydantic.Field(alias=parameter.name, **notes)
    default = ... if parameter.default is parameter.empty else parameter.default
    return Annotated[Any if annotation is parameter.empty else annotation, own], default


def _confine_paths(workspace: Path, value: Any) -> Any:
    if isinstance(value, PurePath):
        return confined(workspace, value)
    if isinstance(value, list | tuple | set | frozenset | deque):
        make = getattr(value, "_make", type(value))
        return make(_confine_paths(workspace, item) for item in value)
    if isinstance(value, dict):
        return {
            _confine_paths(workspace, k): _confine_paths(workspace, item)
            for k, item in value.items()
        }
    if dataclasses.is_dataclass(value) or isinstance(value, pydantic.BaseModel):
        for name in list(getattr(value, "__dataclass_fields__", None) or vars(value)):
            if hasattr(value, name):
                object.__setattr__(value, name, _confine_paths(workspace, getattr(value, name)))
    return value


def _first_sentence(message: str) -> str:
    return message.split("\n")[0].split(". ")[0]
