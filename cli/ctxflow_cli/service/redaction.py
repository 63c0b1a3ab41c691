"""Takes the server's paths and addresses out of the errors and notices that callers see."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

_ADDRESS = re.compile(
    r"""\b[a-z][a-z0-9+]*://[^\s"'`<>]*[^\s"'`<>.,;:)]"""  # a URL
    r"|\b\d{1,3}(\.\d{1,3}){3}(:\d+)?\b|\[[0-9a-f]*:[0-9a-f:]+\](:\d+)?"  # an IP address
    r"|(?<![\w./-])[a-z][a-z0-9.-]*(?<!\.yaml|\.json)(?<!\.yml|\.txt)(?<!\.py|\.md):\d{2,5}(?![\w:])"
    r"""|(?<=server at )"[^"]+"|(?<=host )["'][^"']+["']""",  # as PostgreSQL words it
    re.IGNORECASE,
)
# The folders of an absolute path, other than a route's, or of a path to a flow or a plugin.
_FOLDERS = re.compile(
    r"""(?<![\w.])(?:/(?!v1/)|[A-Za-z]:\\)(?:[^\s/\\"'`]+[/\\])+"""
    r"""|(?:[^\s/\\"'`(]*[/\\])+(?=[^\s/\\]+\.(?:ya?ml|py)\b)"""
)
_NESTED = (
    *("tool_calls", "background_calls", "earlier_tries", "calls", "failed_tries"),
    *("questions", "answers"),
)
_known_folders: list[str] = []


def hide_folders(folders: Iterable[Path]) -> None:
    """Name folders to hide whole, since no pattern finds the end of a path that has a space."""
    known = {str(each.absolute()) for each in folders if len(each.absolute().parts) > 1}
    _known_folders[:] = sorted(known, key=len, reverse=True)


def redacted(text: str) -> str:
    """Reduce each path to its last name, and replace each address."""
    text = _ADDRESS.sub("(an address)", text)
    for folder in _known_folders:
        text = re.sub(rf"{re.escape(folder)}(?![\w-])", "/server/(a folder)", text)
    return _FOLDERS.sub("", text.replace("(a folder)/", "").replace("(a folder)\\", ""))


def redacted_report(report: Mapping[str, Any]) -> dict[str, Any]:
    """Redact a run's JSON result, one of its nodes or an event. Users' and models' data stays."""
    found = dict(report)
    for key, value in report.items():
        if key in ("error", "message") and isinstance(value, str):
            found[key] = redacted(value)
        elif key == "text" and str(report.get("tool")).startswith("mcp:"):
            found[key] = "(the command that starts an MCP server, which approvers see)"
        elif key in ("notices", "errors") and isinstance(value, list):
            found[key] = [_redacted_item(each) for each in value]
        elif key in _NESTED and isinstance(value, list):
            found[key] = [redacted_report(each) for each in value]
        elif key in ("slots", "steps") and "run_id" in report:
            found[key] = {name: redacted_report(node) for name, node in value.items()}
    return found


def _redacted_item(item: Any) -> Any:
    if isinstance(item, Mapping):
        return redacted_report(item)
    return redacted(item) if isinstance(item, str) else item
