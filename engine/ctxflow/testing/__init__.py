"""Helpers for testing plugins and flows. These names are public."""

from ctxflow.testing.cases import CaseResult, run_cases
from ctxflow.testing.plugins import Called, call_producer, call_tool
from ctxflow.testing.saved_cases import save_case

__all__ = ["Called", "CaseResult", "call_producer", "call_tool", "run_cases", "save_case"]
