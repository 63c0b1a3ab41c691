"""Works out which of a flow's sampling settings a model takes."""

from collections.abc import Mapping
from typing import Any

from ctxflow.models.remote.routes import Route

# Where a server objects to two of these together, the earlier one is dropped.
SAMPLING_SETTINGS = ("top_p", "temperature", "seed", "stop", "reasoning_effort")


def unsupported_settings(route: Route, parameters: Mapping[str, Any]) -> set[str]:
    """Return the settings that the model is known to refuse, from litellm's table and ours."""
    rules, entry, effort = route.rules, route.entry, parameters.get("reasoning_effort")
    refused = set(rules.unsupported)
    if effort and not _takes_effort(route, effort):
        refused.add("reasoning_effort")
        effort = None
    if effort is None and rules.reasons_by_default:
        effort = entry.get("default_reasoning_effort", "medium")
    if effort not in (None, "none"):
        refused |= rules.unsupported_while_reasoning
    if entry.get("supports_sampling_params") is False:
        refused |= {"temperature", "top_p"}
    return refused & parameters.keys()


def _takes_effort(route: Route, level: str) -> bool:
    """Return whether the model takes this level of `reasoning_effort`.

    For a provider that is not direct, litellm translates the level, and says so if it cannot.
    """
    rules, entry = route.rules, route.entry
    if not (entry and rules.direct) or rules.effort_on_any_model:
        return True
    return bool(
        entry.get("supports_reasoning")
        and level in entry.get("reasoning_effort_levels", [level])
        and entry.get(f"supports_{level}_reasoning_effort") is not False
    )
