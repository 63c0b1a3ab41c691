"""Defines the value that a node produces, and the view that a reader has of its sources."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ctxflow.scheduler.plan import DONE, Outcome, State
from ctxflow.templates.environment import Placeholder
from ctxflow.templates.template import Scope, references_in

WHEN = "when"
BODY = ""


# These are made for every node, and a frozen dataclass takes three times as long to make.
@dataclass(slots=True)
class Produced:
    """The value of a node that is done."""

    value: Any
    cached: bool = False
    stale: bool = False
    reused: bool = False
    error: str | None = None
    """The failure that a dry run has replaced with a placeholder."""


@dataclass(slots=True)
class View:
    """The values that a node reads, as they were at one moment."""

    scope: Scope
    found: Mapping[str, str]
    """The status of each source."""
    phase: str = BODY
    optional: tuple[str, ...] = ()
    """The sources that are optional."""

    def lacks(self, templates: Any) -> bool:
        """Return whether the templates read a placeholder for a value that a dry run lacks."""
        names = self.scope.names
        for reference in references_in(templates):
            value = names.get(reference.root)
            if reference.root in ("inputs", "slots", "steps") and reference.path:
                value = names[reference.root].get(reference.path[0])
            if isinstance(value, Placeholder):
                return True
        return False


def done(value: Any, **details: Any) -> Outcome:
    return Outcome(DONE, Produced(value, **details))


def status_of(node_id: str, outcome: Outcome | None) -> str:
    """Return a node's status as results and events show it, such as `filled` or `late`."""
    is_slot = node_id.startswith("slots.")
    if outcome is None or outcome.state is not DONE:
        if outcome is None or (is_slot and outcome.state is State.CANCELLED):
            return "late"
        return str(outcome.state.value)
    if type(outcome.value.value) is Placeholder:
        return "failed" if outcome.value.error else "skipped"
    return ("stale" if outcome.value.stale else "filled") if is_slot else "done"
