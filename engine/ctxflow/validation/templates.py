"""Checks that the library templates which steps use exist and are given their variables."""

from collections.abc import Iterator
from pathlib import Path

from ctxflow.errors.diagnostics import Findings
from ctxflow.graph.dag import Dag
from ctxflow.language.spec import StepSpec, TemplateUse
from ctxflow.library.catalog import TemplateCatalog

Projects = tuple[Path, ...]


def template_uses(root: Dag) -> dict[Projects, list[TemplateUse]]:
    """Return the uses of library templates, grouped by their flow's `projects`."""
    found: dict[Projects, list[TemplateUse]] = {}
    for dag in root.walk():
        for step in dag.flow.steps.values():
            for message in step.messages if isinstance(step, StepSpec) else ():
                if isinstance(message.content, TemplateUse):
                    found.setdefault(dag.flow.projects, []).append(message.content)
    return found


def checked_catalogs(root: Dag, findings: Findings) -> dict[Projects, TemplateCatalog]:
    """Load the template catalogs from the current files, and check each use against them.

    A caller's templates override a sub-flow's, and the workspace's override both.
    """
    catalogs = {}
    for projects, uses in template_uses(root).items():
        catalogs[projects] = TemplateCatalog([*reversed(projects), root.flow.workspace], findings)
        for use in uses:
            catalogs[projects].check_use(use, findings)
    return catalogs


def library_texts(root: Dag) -> Iterator[str]:
    """Yield the file of each library template that the flow uses, or that one of those includes."""
    uses = template_uses(root)
    for projects, catalog in checked_catalogs(root, Findings()).items():
        for definition in catalog.needed(use.id.text for use in uses[projects]):
            yield catalog.file_text(definition.id)
