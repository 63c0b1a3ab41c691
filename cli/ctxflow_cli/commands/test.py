"""`ctxflow test`."""

import textwrap
from pathlib import Path
from typing import Any

import click

import ctxflow
from ctxflow_cli import options, streams
from ctxflow_cli.exit_codes import FAILED, INVALID
from ctxflow_cli.flow_discovery import flows_with_cases


@click.command()
@click.argument("paths", nargs=-1, metavar="[FLOW_OR_FOLDER]...")
@click.option("-k", "only", default="", metavar="TEXT", help="Only cases whose name contains TEXT.")
@click.option("--junit", metavar="FILE", help="Write the results as JUnit XML too.")
@options.model_option
@options.allow_option
@options.workspace_option
def test(
    paths: tuple[str, ...], only: str, junit: str | None, models: dict[str, str], **given: Any
) -> int:
    """Run the cases in each flow's NAME.test.yaml.

    With --model, unscripted steps call that model.
    """
    import logging

    from ctxflow_cli.junit import Suite, write_junit

    flows = dict.fromkeys(flow for path in paths or ["."] for flow in flows_with_cases(Path(path)))
    streams.reserve_stdout()
    logging.getLogger("ctxflow").setLevel(logging.CRITICAL)  # Cases make things fail on purpose.
    suites = [Suite(str(flow)) for flow in flows]
    for suite in suites:
        try:
            cases = ctxflow.testing.run_cases(
                suite.name, only=streams.decode_argument(only), model=models, **given
            )
        except (ctxflow.FlowError, ctxflow.InputError) as error:
            suite.error = str(error)
            streams.write_error(suite.error)
            continue
        for case in cases:
            suite.cases.append(case)
            lines = [f"{'FAIL' if case.failures else 'ok  '} {suite.name}: {case.name}"]
            lines += (textwrap.indent(each, "     ") for each in case.failures)
            streams.write_result(streams.escape_controls("\n".join(lines)))
    if junit:
        write_junit(suites, Path(junit))
    failed = [bool(case.failures) for suite in suites for case in suite.cases]
    is_broken = any(suite.error for suite in suites)
    if not (failed or is_broken):
        raise ctxflow.InputError(f"no case's name contains `{only}`; check it, or leave out -k")
    streams.write_result(f"{failed.count(False):,} passed, {sum(failed):,} failed")
    if is_broken:
        return INVALID
    return FAILED if any(failed) else 0
