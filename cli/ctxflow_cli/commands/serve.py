"""`ctxflow serve`."""

import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import ctxflow
from ctxflow_cli import options, streams
from ctxflow_cli.extras import require
from ctxflow_cli.flow_discovery import flows_at

if TYPE_CHECKING:
    from ctxflow_cli.service.middleware import Rules
    from ctxflow_cli.service.state import Service


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="FLOW_OR_FOLDER...")
@click.option("--host", default="127.0.0.1", help="Any but loopback needs a token. [127.0.0.1]")
@click.option("--port", type=click.IntRange(0, 65535), default=8700, help="0 picks one. [8700]")
@click.option("--tokens", metavar="FILE", help="Lines of TOKEN, or of TOKEN USER.")
@click.option(
    "--allow-host", multiple=True, metavar="NAME", help="A name that it may be called by."
)
@click.option(
    "--allow-origin", multiple=True, metavar="URL", help="A site whose pages may call it."
)
@click.option("--max-runs", type=click.IntRange(1), default=512, help="Open at once. [512]")
@click.option("--max-body", type=click.IntRange(1), default=16, metavar="MIB", help="[16]")
@click.option(
    "--drain", type=click.IntRange(0), default=30, help="Seconds to wait at SIGTERM. [30]"
)
@options.model_option
@click.option("--workspace", metavar="FOLDER", help="The project for tools. [an empty folder]")
@options.allow_option
@options.verbose_option
def serve(paths: tuple[str, ...], host: str, port: int, drain: int, **given: Any) -> None:
    """Serve flows and their context over HTTP."""
    require(
        "serve", "fastapi", "fastapi_offline", "prometheus_client", "python_multipart", "uvicorn"
    )
    from ctxflow_cli.event_loop import run_until_done
    from ctxflow_cli.service import server
    from ctxflow_cli.service.app import make_app
    from ctxflow_cli.terminal.display import Display

    streams.reserve_stdout()
    Display().take_log()
    rules = _rules(host, given)
    with (
        tempfile.TemporaryDirectory(prefix="ctxflow-") as scratch,
        server.listen(host, port) as listener,
    ):
        service = _service(paths, Path(scratch), given)
        app = make_app(service, rules)
        # A thread gives up the interpreter at each SQL statement, while it holds the store's lock.
        sys.setswitchinterval(0.0005)
        run_until_done(server.serve(app, service, listener, drain))


def _rules(host: str, given: dict[str, Any]) -> "Rules":
    from ctxflow_cli.service.access import Tokens, is_loopback
    from ctxflow_cli.service.middleware import Rules

    tokens, names = Tokens(given["tokens"]), [name.lower() for name in given["allow_host"]]
    if not tokens and (names or not is_loopback(host)):
        raise ctxflow.InputError(
            "a service that others can reach needs a token; set CTXFLOW_TOKEN, or give --tokens"
        )
    if "*" in given["allow_origin"]:
        raise ctxflow.InputError("name each origin, as in --allow-origin https://app.example.com")
    return Rules(
        tokens=tokens,
        hosts=names if names or is_loopback(host) else None,
        origins=[origin.rstrip("/") for origin in given["allow_origin"]],
        body_bytes=given["max_body"] * 1024 * 1024,
        requests=2 * given["max_runs"] + 32,
    )


def _service(paths: tuple[str, ...], scratch: Path, given: dict[str, Any]) -> "Service":
    from ctxflow_cli.service.flows import Flows
    from ctxflow_cli.service.metrics import Metrics
    from ctxflow_cli.service.run_registry import RunRegistry
    from ctxflow_cli.service.state import Service, picks_for
    from ctxflow_cli.service.uploads import Uploads

    (scratch / "workspace").mkdir()
    files = list(dict.fromkeys(file for path in paths for file in flows_at(Path(path))))
    flows, metrics = Flows(files, given["workspace"] or str(scratch / "workspace")), Metrics()
    known = {a for flow in flows.by_name.values() for a in picks_for(flow, given["models"])}
    for alias in given["models"].keys() - known:
        raise ctxflow.InputError(f"no flow has a model `{alias}`; check it, or add it to `models`")
    ctxflow.Runs().list(limit=1)  # A store that cannot be used is better found now.
    runs = RunRegistry(given["max_runs"], metrics, {"allow": given["allow"]})
    return Service(flows, runs, Uploads(scratch), metrics, given["models"])
