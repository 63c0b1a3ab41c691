"""`ctxflow validate`."""

from dataclasses import asdict
from pathlib import Path

import click

import ctxflow
from ctxflow_cli import streams
from ctxflow_cli.exit_codes import INVALID
from ctxflow_cli.flow_discovery import flows_at
from ctxflow_cli.options import workspace_option


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="FLOW_OR_FOLDER...")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@click.option("--no-plugins", is_flag=True, help="Do not import the flows' `plugins` files.")
@workspace_option
def validate(paths: tuple[str, ...], as_json: bool, no_plugins: bool, workspace: str | None) -> int:
    """Report every problem in flows, without running them."""
    files = dict.fromkeys(file for path in paths for file in flows_at(Path(path)))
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
            streams.write_result("\n".join([*map(str, report.diagnostics), _summary(file, report)]))
    return 0 if ok else INVALID


def _summary(file: str, report: "ctxflow.Validation") -> str:
    parts = ["ok"] if report.ok else []
    for severity in ("error", "warning"):
        if count := sum(found.severity == severity for found in report.diagnostics):
            parts.append(f"{count} {severity}{'s' if count > 1 else ''}")
    secrets = f"; asks for the secrets {', '.join(report.secrets)}" if report.secrets else ""
    return f"{file}: {', '.join(parts)}{secrets}"
