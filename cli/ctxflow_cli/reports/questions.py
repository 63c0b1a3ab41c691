"""Describes the questions that a run is waiting for."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from ctxflow_cli.reports.formatting import Record, as_text

_MAX_SHOWN = 20
_MAX_QUOTED_CHARACTERS = 2000


def answer_hint(schema: Record | None, default: Any) -> str:
    """Say in a few words what an answer may be. It is empty for plain text with no default."""
    schema = schema or {}
    if "enum" in schema:
        hint = " / ".join(map(as_text, schema["enum"]))
    elif schema.get("type") == "boolean":
        hint = "yes / no"
    elif schema.keys() <= {"type"}:
        hint = as_text(schema.get("type", "string")).replace("string", "")
    elif schema.keys() == {"type", "minimum", "maximum"}:
        hint = f"{schema['type']} from {schema['minimum']} to {schema['maximum']}"
    elif schema.get("properties"):
        hint = f"a JSON object with {', '.join(schema['properties'])}"
    else:
        hint = f"fitting {json.dumps(schema, ensure_ascii=False)}"
    return hint if default is None else f"{hint}; default: {as_text(default)}".removeprefix("; ")


def waiting_lines(run_id: str, questions: Sequence[Record], flags: str = "") -> Iterator[str]:
    """Yield each open question, and then the command that answers it."""
    for each in questions[:_MAX_SHOWN]:
        asks = f"asks to let {each['tool']} {each['needs']}" if each["needs"] else "asks"
        until = f" (until {each['expires_at'][:19]}Z)" if each["expires_at"] else ""
        yield f"step `{each['step'].removeprefix('slots.')}` {asks}{until}:"
        yield from (f"  {line}" for line in each["text"].split("\n"))
        if hint := answer_hint(each["schema"], each["default"]):
            yield f"  [{hint}]"
        # An approval is always named, so that a repeated command cannot approve the next call.
        which = f" --question {each['id']}" if each["needs"] or questions[1:] else ""
        yield f"to answer: ctxflow resume {run_id[:12]}{flags}{which} --answer TEXT"
    if questions[_MAX_SHOWN:]:
        yield f"{len(questions) - _MAX_SHOWN:,} more are open; --json lists them all"


def waiting_error(report: Record, how: str) -> str:
    """Explain a waiting run to a caller that expects an output. `how` says how to answer."""
    first, *others = report["questions"]
    what = f"approval of {first['tool']}" if first["needs"] else "an answer"
    more = f" and {len(others):,} more" if others else ""
    return (
        f"the run is waiting for {what} in step `{first['step']}`{more}; {how}: "
        f"{first['text'][:_MAX_QUOTED_CHARACTERS]}"
    )
