"""Checks on a whole flow, one to a module."""

from ctxflow.checks import conversation, cycles, models, references, timing, unread
from ctxflow.diagnostics import Findings
from ctxflow.graph.dag import Dag


def run_checks(dag: Dag, findings: Findings) -> None:
    for module in (references, models, conversation, cycles, unread, timing):
        module.check(dag, findings)
