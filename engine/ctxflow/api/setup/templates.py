"""The library of templates, as a run finds it when it starts."""

from functools import partial

from ctxflow.concurrency.threads import engine_threads
from ctxflow.data.diagnostics import Findings
from ctxflow.errors import FlowError
from ctxflow.graph.dag import Dag
from ctxflow.library.catalog import Shelf
from ctxflow.library.langfuse import fetch_into
from ctxflow.validation.templates import Projects, checked_shelves, template_uses


async def open_shelves(dag: Dag) -> tuple[dict[Projects, Shelf], list[str]]:
    """They come with warnings. Raises FlowError if an edit has broken a template."""
    findings = Findings()
    warnings: list[str] = []
    shelves = checked_shelves(dag, findings)
    if findings.has_errors:
        raise FlowError(findings.sorted())
    for projects, uses in template_uses(dag).items():
        shelf, ids = shelves[projects], [use.id.text for use in uses]
        if any(each.remote for each in shelf.needed(ids)):
            warnings += await engine_threads.run(partial(list, fetch_into(shelf, ids)))
    return shelves, warnings
