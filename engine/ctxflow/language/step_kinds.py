"""Checks that a step has only the keys that its kind allows."""

from ctxflow.errors.diagnostics import Findings
from ctxflow.language.document import Item
from ctxflow.language.settings import MODEL_PARAMETERS

_MODEL_STEP_KEYS = ("prompt", "template", "messages")
_BLOCK_KEYS = ("flow", "repeat")
_KINDS = (*_MODEL_STEP_KEYS, *_BLOCK_KEYS, "tool", "ask")
_REQUIRES_ONE_OF = {
    **dict.fromkeys(("model", "window", "cache", "checks", "tools"), _MODEL_STEP_KEYS),
    "schema": (*_MODEL_STEP_KEYS, "ask"),
    "default": ("ask",),
    **dict.fromkeys(("max_rounds", "max_result_tokens", "join_late", "summarise"), ("tools",)),
    **dict.fromkeys((*MODEL_PARAMETERS, "repairs", "attach", "relay"), _MODEL_STEP_KEYS),
    **dict.fromkeys(("system", "history"), ("prompt", "template")),
    **dict.fromkeys(("concurrency", "on_error"), ("for_each",)),
    "with": ("template", "flow", "tool"),
    "max_length": ("template",),
}
_NOT_RELAYED = ("tools", "schema", "checks", "cache", "for_each")


def check_kind(step: Item, findings: Findings) -> None:
    if not isinstance(step.value, dict) or step.value.keys().isdisjoint(_KINDS):
        return  # The schema check has already reported that the step is of no known kind.
    for key in _REQUIRES_ONE_OF.keys() & step.value.keys():
        partners = _REQUIRES_ONE_OF[key]
        if step.value.keys().isdisjoint(partners):
            wanted = " or ".join(f"`{each}`" for each in partners)
            is_inner = set(partners) >= set(_MODEL_STEP_KEYS) and step.value.keys() & _BLOCK_KEYS
            fix = "move it to the steps inside" if is_inner else f"add {wanted}, or remove `{key}`"
            if key == "params" and step.value.keys() & {"tool", "flow"}:
                fix = "give its arguments in `with`"
            findings.error(step.keys[key], f"`{key}` works only together with {wanted}", fix)
    for key in filter(step.get, _NOT_RELAYED) if step.get("relay") else ():
        message = f"a `relay` step cannot have `{key}`: its caller decides what happens to a reply"
        findings.error(step.keys[key], message, f"remove `{key}`, or move it to another step")
    if step.get("cache") and step.get("tools"):
        message = "a step with `tools` cannot be cached: its tools would not be run"
        findings.error(step.keys["cache"], message, "remove `cache`")
    if "ask" in step.value:
        _check_ask(step, findings)


def _check_ask(step: Item, findings: Findings) -> None:
    if step.get("required") is False:
        message = "an `ask` step cannot be optional: the run would end before anyone could answer"
        findings.error(step.keys["required"], message, "give it a `timeout` and a `default`")
    if step.get("retry"):
        message = "an `ask` step takes no `retry`: it stays open until it has a valid answer"
        findings.error(step.keys["retry"], message, "remove `retry`")
