"""From a path to a checked flow. It calls no model and runs no producer."""

import os
from dataclasses import dataclass
from pathlib import Path

from ctxflow import limits
from ctxflow.checks import run_checks
from ctxflow.diagnostics import Diagnostic, Findings
from ctxflow.graph.dag import Dag
from ctxflow.language.document import Item
from ctxflow.language.parser import Parser
from ctxflow.language.shape import check_shape
from ctxflow.language.yaml_reader import read_yaml


@dataclass(frozen=True)
class Validation:
    """What `validate` found, and the environment variables that the flow asks for."""

    diagnostics: tuple[Diagnostic, ...]
    secrets: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return all(found.severity != "error" for found in self.diagnostics)


def validate(path: str | os.PathLike[str], *, plugins: bool = True) -> Validation:
    """Find every problem in a flow. Its `plugins` files are imported unless `plugins=False`."""
    findings = Findings()
    dag = compile_flow(Path(path), findings, import_plugins=plugins)
    return Validation(findings.sorted(), dag.flow.secrets if dag else ())


def compile_flow(path: Path, findings: Findings, *, import_plugins: bool = True) -> Dag | None:
    """As much of the flow as could be made out. It can run only if `findings` has no errors."""
    document = read_yaml(path, findings)
    if document is None or not _is_workable(document, findings):
        return None
    check_shape(document, "flow", findings)
    if document.broken:
        return None
    dag = Dag(Parser(path, findings, import_plugins=import_plugins).flow(document))
    run_checks(dag, findings)
    return dag


def _is_workable(document: Item, findings: Findings) -> bool:
    if not isinstance(document.value, dict):
        fix = "a flow is a mapping with keys such as `steps`; `ctxflow init` writes an example"
        findings.error(document.at, "this is not a flow", fix)
        return False
    groups = (document.value.get(key) for key in ("slots", "steps"))
    count = sum(len(group.value) for group in groups if group and isinstance(group.value, dict))
    if count > limits.NODES:
        message = f"the flow has {count:,} slots and steps, over the limit of {limits.NODES:,}"
        findings.error(document.at, message, "split it")
    return count <= limits.NODES
