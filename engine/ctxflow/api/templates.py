"""The Python API behind `ctxflow templates`."""

import logging
import os
from collections.abc import Mapping
from dataclasses import asdict
from datetime import datetime
from typing import Any

from ctxflow.data.values import freeze, thaw
from ctxflow.errors import FlowError, InputError
from ctxflow.errors.diagnostics import Findings, suggest
from ctxflow.library.catalog import TemplateCatalog
from ctxflow.library.filling import TemplateRenderer, check_length
from ctxflow.library.langfuse import fetch_into
from ctxflow.library.sources import workspace_at

log = logging.getLogger("ctxflow")


class TemplateLibrary:
    """The templates that a flow in the workspace would find. Each call reads the files anew."""

    def __init__(self, workspace: str | os.PathLike[str] | None = None) -> None:
        self._workspace = workspace_at(workspace)

    def list(self) -> list[dict[str, Any]]:
        """List the templates as `show` does, but never from Langfuse. Problems are logged."""
        findings = Findings()
        catalog = TemplateCatalog([self._workspace], findings)
        for id in catalog:
            catalog.check(id, catalog[id].content.at, findings)
        for problem in findings.sorted():
            log.warning("%s", problem)
        return [_described(catalog, id) for id in catalog]

    def show(self, id: str) -> dict[str, Any]:
        return _described(self._catalog_with(id), id)

    def render(
        self,
        id: str,
        values: Mapping[str, Any] | None = None,
        *,
        user: str | None = None,
        session: str | None = None,
    ) -> str:
        catalog, values = self._catalog_with(id), freeze(values or {})
        if unknown := values.keys() - catalog[id].variables.keys():
            name = unknown.pop()
            fix = suggest(name, catalog[id].variables, "leave it out")
            raise InputError(f"template `{id}` has no variable `{name}`; {fix}")
        run = {"id": None, "user": user or "local", "session": session, "agent": None}
        filling = TemplateRenderer(catalog, run | {"client": None}, datetime.now().astimezone())
        try:
            segments = filling.fill(id, values, {})
        except ValueError as error:
            raise InputError(str(error)) from None
        for used in filling.used.values():
            check_length(used)
        return "".join(segment.text for segment in segments)

    def _catalog_with(self, id: str) -> TemplateCatalog:
        findings = Findings()
        catalog = TemplateCatalog([self._workspace], findings)
        if id not in list(catalog):
            fix = suggest(id, catalog, "see `ctxflow templates list`")
            raise InputError(f"unknown template `{id}`; {fix}")
        catalog.check(id, catalog[id].content.at, findings)
        if findings.has_errors:
            raise FlowError(findings.sorted())
        for warning in fetch_into(catalog, [id]):
            log.warning("%s", warning)
        return catalog


def _described(catalog: TemplateCatalog, id: str) -> dict[str, Any]:
    found = catalog[id]
    plain = ("name", "description", "version", "priority", "source", "max_length")
    return {
        "id": id,
        **{key: getattr(found, key) for key in plain},
        "overrides": [each.source for each in catalog.candidates(id)[1:]],
        "variables": {name: thaw(asdict(each)) for name, each in found.variables.items()},
        "content": found.content.text,
    }
