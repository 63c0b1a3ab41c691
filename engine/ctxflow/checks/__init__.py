"""Checks on a whole flow, one to a module."""

from ctxflow.checks import blocks, conversation, cycles, models, references, timing, unread
from ctxflow.checks.templates import checked_shelves
from ctxflow.diagnostics import Findings
from ctxflow.graph.dag import Dag


def run_checks(root: Dag, findings: Findings) -> None:
    checked_shelves(root, findings)
    for module in (references, blocks, models, conversation, cycles, unread, timing):
        for dag in root.walk():
            module.check(dag, findings)
