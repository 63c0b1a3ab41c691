"""`ctxflow validate`."""

import os
import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import click

import ctxflow
from ctxflow_cli import streams
from ctxflow_cli.exit_codes import INVALID
from ctxflow_cli.options import workspace_option

_FLOW_KEY = re.compile(
    r"""(?:^|^\{|, )["']?(?:(?:slots|steps|inputs|output|models)["']?\s*:|version: *1\s*$)""",
    re.MULTILINE,
)


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="FLOW_OR_FOLDER...")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@click.option("--no-plugins", is_flag=True, help="Do not import the flows' `plugins` files.")
@workspace_option
def validate(paths: tuple[str, ...], as_json: bool, no_plugins: bool, workspace: str | None) -> int:
    """Report every problem in flows, without running them."""
    files = dict.fromkeys(file for path in paths for file in _flows_at(Path(path)))
    streams.reserve_stdout()
    reports = {
        str(file): ctxflow.validate(file, plugins=not no_plugins, workspace=workspace)
        for file in files
    }
    ok = all(report.ok for report in reports.values())
    if as_json:
        flows = [
            {"file": file, "ok": report.ok, **asdict(report)} for file, report in reports.items()
        ]
        streams.write_json({"ok": ok, "flows": flows})
    else:
        for file, report in reports.items():
            streams.write_result("\n".join([*map(str, report.diagnostics), _verdict(file, report)]))
    return 0 if ok else INVALID


def _verdict(file: str, report: "ctxflow.Validation") -> str:
    parts = ["ok"] if report.ok else []
    for severity in ("error", "warning"):
        if count := sum(found.severity == severity for found in report.diagnostics):
            parts.append(f"{count} {severity}{'s' if count > 1 else ''}")
    secrets = f"; asks for the secrets {', '.join(report.secrets)}" if report.secrets else ""
    return f"{file}: {', '.join(parts)}{secrets}"


def _flows_at(path: Path) -> list[Path]:
    if not os.path.isdir(path):  # noqa: PTH112  (unlike Path.is_dir, it never raises)
        return [path]
    found = sorted(filter(_looks_like_flow, _yaml_files(path)))
    if not found:
        raise ctxflow.InputError(f"there are no flows in {path}; name a .yaml file")
    return found


def _yaml_files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "node_modules"))]
        if "pyvenv.cfg" in names:
            folders.clear()
        yield from (Path(parent, n) for n in names if n.endswith((".yaml", ".yml")) and n[0] != ".")


def _looks_like_flow(file: Path) -> bool:
    """Folders hold other YAML too, such as templates and files of inputs."""
    try:
        text = ctxflow.read_text(file)
    except ctxflow.InputError:
        return True
    is_template = all(re.search(rf"^{key}:", text, re.MULTILINE) for key in ("id", "content"))
    return bool(_FLOW_KEY.search(text)) and not is_template
