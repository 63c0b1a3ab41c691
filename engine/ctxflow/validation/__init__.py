"""Validates a whole flow. Each module holds one check."""

from ctxflow.errors.diagnostics import Findings
from ctxflow.graph.dag import Dag
from ctxflow.validation import (
    asks,
    blocks,
    conversation,
    cycles,
    models,
    references,
    timing,
    unread,
)
from ctxflow.validation.templates import checked_catalogs


def run_checks(root: Dag, findings: Findings) -> None:
    checked_catalogs(root, findings)
    for module in (references, blocks, asks, models, conversation, cycles, unread, timing):
        for dag in root.walk():
            module.check(dag, findings)
