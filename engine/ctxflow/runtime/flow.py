"""A loaded flow: the Python API."""

import inspect
import os
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal

from ctxflow.cache.sharing import finish_refreshes
from ctxflow.compiler import compile_flow
from ctxflow.diagnostics import Diagnostic, Findings
from ctxflow.errors import FlowError, InputError
from ctxflow.graph import drawing
from ctxflow.graph.dag import Dag
from ctxflow.language.spec import InputSpec
from ctxflow.models.choice import Chooser
from ctxflow.result import Result
from ctxflow.runtime.background import run_blocking
from ctxflow.runtime.effects import Effects
from ctxflow.runtime.inputs import check_inputs, read_inputs_file, read_secrets
from ctxflow.runtime.run import Run
from ctxflow.runtime.state import Request
from ctxflow.runtime.stream import Listener


class Flow:
    """Made by `ctxflow.load`. One flow can serve any number of runs at once."""

    def __init__(self, dag: Dag, warnings: tuple[Diagnostic, ...], effects: Effects) -> None:
        self.name: str = dag.flow.name
        self.inputs: Mapping[str, InputSpec] = MappingProxyType(dag.flow.inputs)
        self.warnings = warnings
        self._dag = dag
        self._plan = dag.plan()
        self._effects = effects

    async def arun(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        model: str | Mapping[str, str] | None = None,
        user: str | None = None,
        session: str | None = None,
        dry_run: bool = False,
        record: bool = True,
        on_event: Listener | None = None,
    ) -> Result:
        """Run on the caller's event loop. Bad inputs raise InputError; a failure is a Result."""
        flow = self._dag.flow
        for name, value in (("user", user), ("session", session)):
            if value is not None and (not isinstance(value, str) or not value.strip()):
                raise InputError(f"the {name} must be text that is not empty, or be left out")
        if inspect.iscoroutinefunction(on_event):
            raise InputError("`on_event` must be a plain function; it can put events on a queue")
        request = Request(
            inputs=check_inputs(flow, {} if inputs is None else inputs),
            secrets=read_secrets(flow, require=not dry_run),
            chooser=Chooser(flow.models, model),
            user=user or "local",
            session=session,
            dry_run=dry_run,
            listener=on_event,
        )
        return await Run(self._dag, self._plan, request, self._effects).execute()

    def run(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        model: str | Mapping[str, str] | None = None,
        user: str | None = None,
        session: str | None = None,
        dry_run: bool = False,
        record: bool = True,
        on_event: Listener | None = None,
    ) -> Result:
        """`arun` for code that is not async. It may be called from any number of threads."""
        return run_blocking(
            self.arun(
                inputs,
                model=model,
                user=user,
                session=session,
                dry_run=dry_run,
                record=record,
                on_event=on_event,
            )
        )

    def read_inputs(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        """Inputs from a JSON or YAML file. Paths in it are relative to that file."""
        return read_inputs_file(self._dag.flow, Path(path))

    def graph(self, format: Literal["mermaid", "dot"] = "mermaid") -> str:
        if format not in ("mermaid", "dot"):
            raise InputError(f"unknown graph format `{format}`; use mermaid or dot")
        return drawing.dot(self._dag) if format == "dot" else drawing.mermaid(self._dag)


def load(path: str | os.PathLike[str]) -> Flow:
    """Validate and compile a flow, importing its plugins. Raises FlowError if it is invalid."""
    findings = Findings()
    dag = compile_flow(Path(path), findings)
    if dag is None or findings.has_errors:
        raise FlowError(findings.sorted())
    return Flow(dag, findings.sorted(), Effects())


def finish_background() -> None:
    """Wait for the refreshes of stale values that `Flow.run` began. Call it before exiting."""
    run_blocking(finish_refreshes())
