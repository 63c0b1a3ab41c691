"""The library has the templates that steps use, and they are given their variables."""

from pathlib import Path

from ctxflow.errors.diagnostics import Findings
from ctxflow.graph.dag import Dag
from ctxflow.language.spec import StepSpec, TemplateUse
from ctxflow.library.catalog import TemplateCatalog

Projects = tuple[Path, ...]


def template_uses(root: Dag) -> dict[Projects, list[TemplateUse]]:
    """By the folders of the flow that has them, and of those that call it."""
    found: dict[Projects, list[TemplateUse]] = {}
    for dag in root.walk():
        for step in dag.flow.steps.values():
            for message in step.messages if isinstance(step, StepSpec) else ():
                if isinstance(message.content, TemplateUse):
                    found.setdefault(dag.flow.projects, []).append(message.content)
    return found


def checked_catalogs(root: Dag, findings: Findings) -> dict[Projects, TemplateCatalog]:
    """The library as it is now. A caller's templates win over a sub-flow's, and the workspace's
    over both."""
    catalogs = {}
    for projects, uses in template_uses(root).items():
        catalogs[projects] = TemplateCatalog([*reversed(projects), root.flow.workspace], findings)
        for use in uses:
            catalogs[projects].check_use(use, findings)
    return catalogs
