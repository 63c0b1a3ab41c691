"""Checks on a whole flow, one to a module."""

from ctxflow.data.diagnostics import Findings
from ctxflow.graph.dag import Dag
from ctxflow.validation import blocks, conversation, cycles, models, references, timing, unread
from ctxflow.validation.templates import checked_shelves


def run_checks(root: Dag, findings: Findings) -> None:
    checked_shelves(root, findings)
    for module in (references, blocks, models, conversation, cycles, unread, timing):
        for dag in root.walk():
            module.check(dag, findings)
