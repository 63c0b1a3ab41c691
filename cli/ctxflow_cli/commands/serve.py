"""`ctxflow serve`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import ctxflow
from ctxflow_cli import options, streams
from ctxflow_cli.extras import require
from ctxflow_cli.option_values import check_aliases

if TYPE_CHECKING:
    from ctxflow_cli.service.access import ApprovalPolicy
    from ctxflow_cli.service.middleware import RequestPolicy
    from ctxflow_cli.service.state import Service


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="FLOW_OR_FOLDER...")
@click.option(
    "--host",
    default="127.0.0.1",
    help="The address to listen on. Any other than loopback needs a token. [127.0.0.1]",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8700,
    help="The port, or 0 for any free port. [8700]",
)
@click.option("--open", "opens_page", is_flag=True, help="Open the page in a browser.")
@click.option(
    "--tokens",
    metavar="FILE",
    help="A file with TOKEN [USER] [flows=A,B] [approves=USERS] on each line.",
)
@click.option("--access-log", metavar="FILE", help="Log each request as JSON; - is standard error.")
@click.option(
    "--allow-host", multiple=True, metavar="NAME", help="A host name that requests may use."
)
@click.option(
    "--allow-origin",
    multiple=True,
    metavar="URL",
    help="An origin whose pages may call the service (CORS).",
)
@click.option(
    "--max-runs",
    type=click.IntRange(1),
    default=512,
    help="The most runs and instances open at once. [512]",
)
@click.option(
    "--max-body",
    type=click.IntRange(1),
    default=16,
    metavar="MIB",
    help="The largest request body. [16]",
)
@click.option(
    "--drain",
    type=click.IntRange(0),
    default=30,
    help="Seconds to let runs finish after SIGTERM. [30]",
)
@options.model_option
@click.option(
    "--workspace", metavar="FOLDER", help="The project folder for tools. [an empty folder]"
)
@options.allow_option
@click.option(
    "--wait-for-approval",
    is_flag=True,
    help="Let a tool call that is not allowed wait for an approver's token.",
)
@click.option(
    "--self-approval",
    is_flag=True,
    help="With --wait-for-approval, let callers approve their own tool calls.",
)
@options.verbose_option
def serve(paths: tuple[str, ...], host: str, port: int, drain: int, **given: Any) -> None:
    """Serve flows and their context over HTTP, with a page to use them from."""
    require(
        "serve", "fastapi", "fastapi_offline", "prometheus_client", "python_multipart", "uvicorn"
    )
    from ctxflow_cli.event_loop import run_until_done
    from ctxflow_cli.service import server
    from ctxflow_cli.service.app import make_app
    from ctxflow_cli.service.scratch import scratch_folder
    from ctxflow_cli.terminal.display import Display

    streams.reserve_stdout()
    Display().capture_log()
    policy = _request_policy(host, given)
    with (
        scratch_folder() as scratch,
        server.listen(host, port) as listener,
    ):
        service = _make_service(paths, scratch, policy, given)
        app = make_app(service, policy)
        # A thread releases the GIL at each SQL statement while it holds the store's lock. A short
        # switch interval gives the GIL back to it sooner.
        sys.setswitchinterval(0.0005)
        run_until_done(server.serve(app, service, listener, drain, opens_page=given["opens_page"]))


def _request_policy(host: str, given: dict[str, Any]) -> "RequestPolicy":
    from ctxflow_cli.service.access import Tokens, is_loopback
    from ctxflow_cli.service.access_log import AccessLog
    from ctxflow_cli.service.middleware import RequestPolicy

    tokens, names = Tokens(given["tokens"]), [name.lower() for name in given["allow_host"]]
    if not tokens and (names or not is_loopback(host)):
        raise ctxflow.InputError(
            "a service that others can reach needs a token; set CTXFLOW_TOKEN, or give --tokens"
        )
    if "*" in given["allow_origin"]:
        raise ctxflow.InputError("name each origin, as in --allow-origin https://app.example.com")
    return RequestPolicy(
        tokens=tokens,
        hosts=names if names or is_loopback(host) else None,
        origins=[origin.rstrip("/") for origin in given["allow_origin"]],
        max_body_bytes=given["max_body"] * 1024 * 1024,
        max_requests=2 * given["max_runs"] + 32,
        access_log=AccessLog(given["access_log"]) if given["access_log"] else None,
    )


def _approval_policy(policy: "RequestPolicy", given: dict[str, Any]) -> "ApprovalPolicy":
    from ctxflow_cli.service.access import ApprovalPolicy

    approvals = ApprovalPolicy(given["wait_for_approval"], given["self_approval"])
    if approvals.allows_own and not approvals.waits:
        raise ctxflow.InputError("--self-approval works only together with --wait-for-approval")
    if approvals.waits and not (approvals.allows_own or policy.tokens.has_approver):
        streams.write_message(
            "note: only `ctxflow resume` can approve a tool call; give a token `approves=*` in "
            "--tokens, or add --self-approval"
        )
    return approvals


def _make_service(
    paths: tuple[str, ...], scratch: Path, policy: "RequestPolicy", given: dict[str, Any]
) -> "Service":
    from ctxflow_cli.service.flows import Flows
    from ctxflow_cli.service.metrics import Metrics
    from ctxflow_cli.service.redaction import hide_folders
    from ctxflow_cli.service.run_registry import RunRegistry
    from ctxflow_cli.service.state import Service
    from ctxflow_cli.service.tenant_usage import TenantUsage
    from ctxflow_cli.service.uploads import Uploads
    from ctxflow_cli.service.waiting_runs import WaitingRuns

    (scratch / "workspace").mkdir()
    workspace, metrics = given["workspace"] or str(scratch / "workspace"), Metrics()
    flows = Flows([*map(Path, paths)], workspace)
    served = (file.parent for flow in flows.by_name.values() for file in flow.files)
    home = Path(os.environ.get("CTXFLOW_HOME") or Path.home())
    hide_folders([*served, Path(workspace), Path.cwd(), home, scratch])
    check_aliases(flows.by_name.values(), given["models"])
    ctxflow.Runs().list(limit=1)  # Fail at startup if the store is unusable.
    approvals = _approval_policy(policy, given)
    for_runs = {"allow": given["allow"], "approvals_wait": approvals.waits}
    runs = RunRegistry(given["max_runs"], metrics, for_runs)
    return Service(
        *(flows, runs, Uploads(scratch), metrics, given["models"], policy.tokens),
        usage=TenantUsage(policy.tokens, metrics),
        approvals=approvals,
        waiting=WaitingRuns(flows, runs, given["models"]),
    )
