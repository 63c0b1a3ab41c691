"""Parses headers and a server's environment, whose values may read only secrets."""

from collections.abc import Collection, Mapping
from typing import Any

from ctxflow.errors.diagnostics import Findings, suggest
from ctxflow.language.document import Item
from ctxflow.language.producer_calls import templates_in
from ctxflow.templates.printing import printed
from ctxflow.templates.template import Scope, evaluate_all, references_in


def parse_secret_values(
    item: Item | None, declared: Collection[str] | None, findings: Findings
) -> Mapping[str, Any]:
    """Parse the values as templates. If `declared` is None, they may read any secret."""
    values: Mapping[str, Any] = templates_in(item, findings) if item else {}
    for reference in references_in(values):
        if reference.root != "secrets" or not reference.path:
            message = "only secrets can be filled in here"
            findings.error(reference.at, message, "write plain text, or {{ secrets.NAME }}")
        elif declared is not None and (secret := reference.path[0]) not in declared:
            fix = suggest(secret, declared, "declare it under `secrets`")
            findings.error(reference.at, f"unknown secret `{secret}`", fix)
    return values


def secrets_in(values: Mapping[str, Any]) -> list[str]:
    """Return the names of the secrets that the values read."""
    return [reference.path[0] for reference in references_in(values)]


def fill_secrets(values: Mapping[str, Any], secrets: Mapping[str, str]) -> dict[str, str]:
    filled = evaluate_all(values, Scope({"secrets": secrets}))
    return {name: printed(value) for name, value in filled.items()}
